// Running sums of ELEMENTs along one axis of a row-major tensor.

KERNEL(running_sum, Totals) {
  const unsigned row = begin();
  if (row >= a.count) return;
  const unsigned first = row / a.step * a.len * a.step + row % a.step;
  ELEMENT total = 0;
  for (unsigned done = 0; done < a.len; ++done) {
    const unsigned at = first + (a.is_reversed ? a.len - 1 - done : done) * a.step;
    const ELEMENT before = total;
    total += static_cast<const ELEMENT*>(a.input)[at];
    static_cast<ELEMENT*>(a.output)[at] = a.is_exclusive ? before : total;
  }
}
