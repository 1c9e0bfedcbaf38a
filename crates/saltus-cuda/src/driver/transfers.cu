// Several copies in one launch: a row of blocks for each.

KERNEL(copy_runs, Runs) {
  const Run& run = a.runs[blockIdx.y];
  unsigned row = begin();
  if (row >= run.words) return;
  const unsigned word = split(row, run.row_words);
  static_cast<int4*>(run.to)[row * run.to_pitch + word] =
      static_cast<const int4*>(run.from)[row * run.from_pitch + word];
}
