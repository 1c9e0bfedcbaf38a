// Normalisation and softmax. The threads along x are a team that shares a row: a whole block, or else one warp.

template <class Combine>
float across_team(float value, float neutral, Combine combine) {
  __shared__ float of_warp[32];
  value = across_lanes<32>(value, combine);
  if (blockDim.x == 32) return value;
  const unsigned lane = threadIdx.x % 32;
  __syncthreads();
  if (lane == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return across_lanes<32>(lane < blockDim.x / 32 ? of_warp[lane] : neutral, combine);
}

// A thread's share of a row. The first KEPT elements stay in registers, and any others are read again on each pass.
struct Share {
  const Rows& a;
  const float *input, *residual;
  float kept[KEPT];

  Share(const Rows& a, unsigned row) : a(a), input(row_of(a.input, row)), residual(row_of(a.residual, row)) {
    begin();
#pragma unroll
    for (int item = 0; item < KEPT; ++item) kept[item] = column(item) < a.len ? read(column(item)) : 0;
  }

  unsigned column(unsigned item) const { return threadIdx.x + item * blockDim.x; }

  float read(unsigned column) const {
    const float value = input[column * a.input.step];
    return a.residual.data ? value + residual[column * a.residual.step] : value;
  }

  template <class Visit>
  void each(Visit visit) const {
#pragma unroll
    for (int item = 0; item < KEPT; ++item) {
      if (column(item) < a.len) visit(column(item), kept[item]);
    }
    for (unsigned rest = column(KEPT); rest < a.len; rest += blockDim.x) visit(rest, read(rest));
  }

  template <class Term>
  float sum(Term term) const {
    float total = 0;
    each([&](unsigned, float x) { total += term(x); });
    return across_team(total, 0, Plus());
  }
};

unsigned own_row() { return blockIdx.x * blockDim.y + threadIdx.y; }

KERNEL(normalise, Rows) {
  const unsigned row = own_row();
  if (row >= a.count) return;
  float *output = row_of(a.output, row), *sum = row_of(a.sum, row);
  const Share share(a, row);
  const float mean = a.is_centred ? share.sum([](float x) { return x; }) / a.len : 0;
  const float variance = share.sum([&](float x) { return (x - mean) * (x - mean); }) / a.len;
  const float inverse_spread = 1 / sqrtf(variance + a.epsilon);
  // Weights are read for all kept elements before the first store, which the compiler must assume could change them.
  Share results = share;
  const auto normalised = [&](unsigned column, float x) {
    return (x - mean) * inverse_spread * a.scale[column] + (a.bias ? a.bias[column] : 0);
  };
#pragma unroll
  for (int item = 0; item < KEPT; ++item) {
    if (share.column(item) < a.len) results.kept[item] = normalised(share.column(item), share.kept[item]);
  }
  results.each([&](unsigned column, float x) {
    output[column * a.output.step] = column < KEPT * blockDim.x ? x : normalised(column, x);
  });
  if (a.sum.data) share.each([&](unsigned column, float x) { sum[column * a.sum.step] = x; });
}

KERNEL(softmax, Rows) {
  const unsigned row = own_row();
  if (row >= a.count) return;
  float* output = row_of(a.output, row);
  const Share share(a, row);
  float largest = -INFINITY;
  share.each([&](unsigned, float x) { largest = fmaxf(largest, x); });
  largest = across_team(largest, -INFINITY, Largest());
  const float total = share.sum([&](float x) { return expf(x - largest); });
  const float logarithm = logf(total), inverse = 1 / total;
  share.each([&](unsigned column, float x) {
    output[column * a.output.step] = a.is_logarithmic ? x - largest - logarithm : expf(x - largest) * inverse;
  });
}
