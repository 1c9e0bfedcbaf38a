// A product of at most ROWS rows. Its time goes to reading the right operand, so a warp takes each column.

// The loads that a thread has under way at once.
constexpr int BURST = ROWS > 2 ? 4 : 8;
constexpr unsigned FLOATS_PER_LINE = 32;

KERNEL(skinny_product, Product) {
  const unsigned column = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (column >= a.columns) return;
  float* right = a.right + column * a.right_stride;
  float* left[ROWS];
  for (int row = 0; row < ROWS; ++row) left[row] = row_of(a.left, min(row, a.rows - 1));
  for (unsigned k = lane * FLOATS_PER_LINE; k < a.depth; k += 32 * FLOATS_PER_LINE) prefetch(right + k);
  begin();

  const Destination<1> destination(a.epilogue, min(lane, a.rows - 1), column);
  float sums[ROWS] = {};
  for (unsigned start = lane * LANES; start < a.depth; start += BURST * 32 * LANES) {
    Lanes<float, LANES> weights[BURST] = {}, inputs[ROWS][BURST] = {};
#pragma unroll
    for (int load = 0; load < BURST; ++load) {
      const unsigned k = start + load * 32 * LANES;
      if (k >= a.depth) continue;
      weights[load] = lanes<LANES>(right + k);
      for (int row = 0; row < ROWS; ++row) inputs[row][load] = lanes<LANES>(left[row] + k);
    }
#pragma unroll
    for (int load = 0; load < BURST; ++load) {
      for (int row = 0; row < ROWS; ++row) {
        for (int at = 0; at < LANES; ++at) sums[row] += inputs[row][load].at[at] * weights[load].at[at];
      }
    }
  }

  float own = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const float sum = across_lanes<32>(sums[row], Plus());
    if (lane == row) own = sum;
  }
  if (lane < a.rows) destination.store({own});
}
