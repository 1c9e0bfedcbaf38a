// What becomes of the sums of a product.

// Scales `N` neighbouring sums, adds their bias, activates them, joins the residual and stores them in `output`.
template <int N>
void finish(const Epilogue& epilogue, float* output, unsigned row, unsigned column, Lanes<float, N> sums) {
  const bool has_residual = epilogue.residual.data;
  Lanes<float, N> bias = {}, residual = {};
  if (epilogue.bias) bias = lanes<N>(epilogue.bias + column);
  if (has_residual) residual = lanes<N>(row_of(epilogue.residual, row) + column);
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    sums.at[lane] = sums.at[lane] * epilogue.alpha + bias.at[lane];
    if (has_residual && !epilogue.joins_after) sums.at[lane] += residual.at[lane];
  }
  if (epilogue.curve.kind == RELU) {
    for (float& sum : sums.at) sum = greater(sum, 0.0f);
  } else if (epilogue.curve.kind != IDENTITY) {
#pragma unroll
    for (float& sum : sums.at) sum = activate(epilogue.curve, sum);
  }
  if (has_residual && epilogue.joins_after) {
    for (int lane = 0; lane < N; ++lane) {
      sums.at[lane] = epilogue.multiplies ? sums.at[lane] * residual.at[lane] : sums.at[lane] + residual.at[lane];
    }
  }
  lanes<N>(output + offset(epilogue.output.rows, row) + column) = sums;
}

// Brings a line of weights into the second-level cache. That is safe even before the previous kernel has ended.
void prefetch(const float* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
