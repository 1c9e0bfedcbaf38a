// Several copies in one launch: a row of blocks for each.

KERNEL(copy_runs, Runs) {
  const Run& run = a.runs[blockIdx.y];
  const unsigned word = begin();
  if (word < run.words) static_cast<int4*>(run.to)[word] = static_cast<const int4*>(run.from)[word];
}
