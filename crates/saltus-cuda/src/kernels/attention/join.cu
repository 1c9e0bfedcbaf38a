// Joins what the parts of the keys gave, with a thread for each element of the output.

KERNEL(join_parts, Attend) {
  unsigned number = begin();
  const unsigned column = split(number, a.value_depth);
  if (number >= a.all_rows) return;
  float largest = -INFINITY, total = 0, sum = 0;
#pragma unroll 8
  for (unsigned part = 0; part < a.parts; ++part) largest = fmaxf(largest, partial_sums(a, part, number)[0]);
#pragma unroll 8
  for (unsigned part = 0; part < a.parts; ++part) {
    const float* partial = partial_sums(a, part, number);
    const float weight = expf(partial[0] - shift_of(largest));
    total += weight * partial[1];
    sum += weight * partial[2 + column];
  }
  const Row row(a, number);
  row_of(a.output, row.batch, row.head, row.query)[column] = Divider(a, row.head, largest, total)(sum);
}
