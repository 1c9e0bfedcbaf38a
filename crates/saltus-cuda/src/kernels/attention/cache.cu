// Lays out earlier entries, new ones and then zeros. One row of blocks takes the keys, and another the values.

KERNEL(extend_cache, Extension) {
  const Extended& part = a.parts[blockIdx.y];
  unsigned rest = begin();
  if (rest >= part.len) return;
  const unsigned column = split(rest, part.sizes[2]), position = split(rest, part.sizes[1]);
  const unsigned head = split(rest, part.sizes[0]), batch = rest;
  long long start = part.past_len;
  if (a.lengths)
    start = max(static_cast<const long long*>(a.lengths)[batch * a.length_step], (long long)a.queries) - a.queries;

  float value = 0;
  if (position < start) {
    if (position < part.past_len) value = row_of(part.past, batch, head, position)[column];
  } else if (position - start < part.added_len) {
    value = row_of(part.added, batch, head, position - start)[column];
  }
  row_of(part.present, batch, head, position)[column] = value;
}
