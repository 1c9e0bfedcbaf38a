// Adds the partial sums of a product in a fixed order, and applies its epilogue.

KERNEL(finish_product, Unfinished) {
  unsigned row = begin();
  if (row >= a.threads) return;
  const unsigned column = split(row, a.threads_per_row) * LANES;
  float* first = row_of(a.sums, row) + column;
  const Destination<LANES> destination(a.epilogue, row, column);
  Lanes<float, LANES> total = {};
#pragma unroll 4
  for (unsigned part = 0; part < a.parts; ++part) {
    const auto sums = lanes<LANES>(first + part * a.part_stride);
    for (int lane = 0; lane < LANES; ++lane) total.at[lane] += sums.at[lane];
  }
  destination.store(total);
}
