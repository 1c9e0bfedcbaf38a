// What becomes of the sums of a product.

// One copy of the longer functions, however often an epilogue is unrolled.
template <int N>
__noinline__ Lanes<float, N> activate_all(Curve curve, Lanes<float, N> values) {
#pragma unroll
  for (float& value : values.at) value = activate(curve, value);
  return values;
}

// `N` neighbours from a bias or a residual, or zeros if there is none.
template <int N>
Lanes<float, N> read_if_present(float* data, unsigned distance) {
  return data ? lanes<N>(data + distance) : Lanes<float, N>{};
}

// Scales sums, adds their bias, activates them and joins their residual.
template <int N>
Lanes<float, N> finished(const Epilogue& epilogue, Lanes<float, N> sums, Lanes<float, N> bias,
                         Lanes<float, N> residual) {
  for (int lane = 0; lane < N; ++lane) {
    sums.at[lane] = sums.at[lane] * epilogue.alpha + bias.at[lane] + (epilogue.joins_after ? 0 : residual.at[lane]);
  }
  if (epilogue.curve.kind == RELU) {
    for (float& sum : sums.at) sum = greater(sum, 0.0f);
  } else if (epilogue.curve.kind != IDENTITY) {
    sums = activate_all(epilogue.curve, sums);
  }
  if (epilogue.joins_after) {
    for (int lane = 0; lane < N; ++lane) {
      sums.at[lane] = epilogue.multiplies ? sums.at[lane] * residual.at[lane] : sums.at[lane] + residual.at[lane];
    }
  }
  return sums;
}

// The place of `N` neighbouring results. It is made before their sums, so that its loads arrive meanwhile.
template <int N>
struct Destination {
  const Epilogue& epilogue;
  Lanes<float, N> bias, residual;
  float* output;

  Destination(const Epilogue& epilogue, unsigned row, unsigned column)
      : epilogue(epilogue),
        bias(read_if_present<N>(epilogue.bias, column)),
        residual(read_if_present<N>(epilogue.residual.data, offset(epilogue.residual.rows, row) + column)),
        output(row_of(epilogue.output, row) + column) {}

  void store(Lanes<float, N> sums) const { lanes<N>(output) = finished(epilogue, sums, bias, residual); }
};

// Brings a line of weights into the second-level cache. That is safe even before the previous kernel has ended.
void prefetch(const float* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
