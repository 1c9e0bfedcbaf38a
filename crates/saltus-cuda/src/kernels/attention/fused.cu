// Attention with a softmax that is kept up as the keys go by, KEYS at a time.
//
// A block takes some rows of one group. Each thread has ROWS of them, and shares those with 15 others of its warp:
// each takes every 16th key for the scores, and then a few columns of the values.

constexpr int BLOCK_ROWS = THREADS / 16 * ROWS, OWN_KEYS = KEYS / 16;
constexpr int PITCH = DEPTH + 4, WEIGHTS_PITCH = KEYS + 4;
constexpr int RUN = VALUE_DEPTH % 64 == 0 ? 4 : 2, RUNS = VALUE_DEPTH / 16 / RUN;

// Starts to copy `COUNT` rows into shared memory. Past `present` rows and `depth` columns they get zeros.
template <int COUNT, int WIDTH, int ROW_PITCH, class Source>
void load_rows(float* target, unsigned present, unsigned depth, Source source) {
#pragma unroll 4
  for (unsigned at = threadIdx.x * LANES; at < COUNT * WIDTH; at += THREADS * LANES) {
    const unsigned row = at / WIDTH, column = at % WIDTH;
    const bool is_present = row < present && column < depth;
    copy_async<LANES>(target + row * ROW_PITCH + column, source(is_present ? row : 0) + (is_present ? column : 0),
                      is_present);
  }
  commit_copies();
}

// Combines the values of the 16 lanes that share a row, which are every other lane.
template <class Combine>
float across_row(float value, Combine combine) {
  for (int distance = 16; distance > 1; distance /= 2)
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}

// The products of a thread's rows with the first `COUNT` of its keys.
template <int COUNT>
void multiply(float (&scores)[ROWS][OWN_KEYS], float* queries, float* keys) {
#pragma unroll 4
  for (int k = 0; k < DEPTH; k += 4) {
    Lanes<float, 4> key[COUNT];
    for (int j = 0; j < COUNT; ++j) key[j] = lanes<4>(keys + 16 * j * PITCH + k);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const auto query = lanes<4>(queries + 2 * i * PITCH + k);
      for (int at = 0; at < 4; ++at) {
        for (int j = 0; j < COUNT; ++j) scores[i][j] = fmaf(query.at[at], key[j].at[at], scores[i][j]);
      }
    }
  }
}

void add_values(Lanes<float, RUN> (&sums)[ROWS][RUNS], float* weights, float* values, unsigned count) {
#pragma unroll 2
  for (unsigned key = 0; key < count; key += 4) {
    Lanes<float, 4> weight[ROWS];
    for (int i = 0; i < ROWS; ++i) weight[i] = lanes<4>(weights + 2 * i * WEIGHTS_PITCH + key);
#pragma unroll
    for (int at = 0; at < 4; ++at) {
#pragma unroll
      for (int run = 0; run < RUNS; ++run) {
        const auto value = lanes<RUN>(values + (key + at) * VALUE_DEPTH + 16 * RUN * run);
        for (int i = 0; i < ROWS; ++i) {
          for (int c = 0; c < RUN; ++c) sums[i][run].at[c] = fmaf(weight[i].at[at], value.at[c], sums[i][run].at[c]);
        }
      }
    }
  }
}

// The keys of a batch entry that are not padding, and where its queries stand among them.
struct Extent {
  const Attend& a;
  long long keys, first_query;

  Extent(const Attend& a, unsigned batch) : a(a), keys(a.keys), first_query(a.first_query) {
    if (a.lengths) {
      const long long length = static_cast<const long long*>(a.lengths)[batch * a.length_step];
      if (length < 0 || length > keys) *static_cast<longlong2*>(a.fault) = {length, keys + 1};
      keys = max(min(length, keys), 0ll);
      first_query = max(keys - a.queries, first_query);
    }
    keys = min(keys, (long long)a.masked_keys);
  }

  unsigned clamped(long long key) const { return max(min(key, keys), 0ll); }
  unsigned first_key(unsigned query) const { return clamped(first_query + query - a.before); }
  unsigned end_key(unsigned query) const { return clamped(first_query + query + a.after + 1); }
};

// The keys that a row sees, and its mask.
struct alignas(16) Sight {
  unsigned first, end;
  const float* mask;
};

extern "C" __global__ void __launch_bounds__(THREADS) attend(const __grid_constant__ Attend a) {
  extern __shared__ __align__(16) float queries[];
  __shared__ Sight sights[BLOCK_ROWS];
  float *keys = queries + BLOCK_ROWS * PITCH, *values = keys + KEYS * PITCH, *weights = values + KEYS * VALUE_DEPTH;
  const unsigned tiles = (a.rows.value + BLOCK_ROWS - 1) / BLOCK_ROWS, start = blockIdx.x % tiles * BLOCK_ROWS;
  const unsigned first_row = blockIdx.x / tiles * a.rows.value + start, rows = min(BLOCK_ROWS, a.rows.value - start);
  const unsigned warp_row = threadIdx.x / 32 * 2 * ROWS, own_row = warp_row + threadIdx.x % 2,
                 own = threadIdx.x / 2 % 16;
  const Row top(a, first_row), bottom(a, first_row + rows - 1);
  await_inputs();

  const Extent extent(a, top.batch);
  const unsigned first_key = max(extent.first_key(top.query), blockIdx.y * a.keys_per_part);
  const unsigned end_key = min(extent.end_key(bottom.query), (blockIdx.y + 1) * a.keys_per_part);
  const auto load_keys = [&](unsigned first) {
    const auto source = [&](unsigned row) { return row_of(a.key, top.batch, top.group, first + row); };
    if (first < end_key) load_rows<KEYS, DEPTH, PITCH>(keys, end_key - first, a.depth, source);
  };
  load_rows<BLOCK_ROWS, DEPTH, PITCH>(queries, rows, a.depth, [&](unsigned number) {
    const Row row(a, first_row + number);
    return row_of(a.query, row.batch, row.head, row.query);
  });
  load_keys(first_key);
  if (threadIdx.x < BLOCK_ROWS) {
    const Row row(a, first_row + min(threadIdx.x, rows - 1));
    sights[threadIdx.x] = {extent.first_key(row.query), min(extent.end_key(row.query), end_key),
                           row_of(a.mask, row.batch, row.head, row.query)};
  }

  float largest[ROWS], totals[ROWS] = {};
  Lanes<float, RUN> sums[ROWS][RUNS] = {};
  for (float& score : largest) score = -INFINITY;
  for (unsigned first = first_key; first < end_key; first += KEYS) {
    const unsigned count = min(KEYS, end_key - first);
    await_copies<0>();
    load_rows<KEYS, VALUE_DEPTH, VALUE_DEPTH>(values, count, a.value_depth.value, [&](unsigned row) {
      return row_of(a.value, top.batch, top.group, first + row);
    });
    if (warp_row < rows) {
      float scores[ROWS][OWN_KEYS] = {}, biases[ROWS][OWN_KEYS];
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const Sight sight = sights[own_row + 2 * i];
        for (int j = 0; j < OWN_KEYS; ++j) {
          const unsigned key = first + own + 16 * j;
          biases[i][j] = a.mask.data && key < sight.end ? sight.mask[key * a.mask_step] : 0;
        }
      }
      if (count <= 16) {
        multiply<1>(scores, queries + own_row * PITCH, keys + own * PITCH);
      } else {
        multiply<OWN_KEYS>(scores, queries + own_row * PITCH, keys + own * PITCH);
      }
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const Sight sight = sights[own_row + 2 * i];
        float most = largest[i];
#pragma unroll
        for (int j = 0; j < OWN_KEYS; ++j) {
          const unsigned key = first + own + 16 * j;
          float score = scores[i][j] * a.scale;
          if (a.has_cap) score = a.cap * tanhf(score / a.cap);
          scores[i][j] = key >= sight.first && key < sight.end ? score + biases[i][j] : -INFINITY;
          most = fmaxf(most, scores[i][j]);
        }
        most = across_row(most, Largest());
        const float shift = shift_of(most), rescale = __expf(largest[i] - shift);
        largest[i] = most;
        totals[i] *= rescale;
        for (int j = 0; j < OWN_KEYS; ++j) {
          const float weight = __expf(scores[i][j] - shift);
          weights[(own_row + 2 * i) * WEIGHTS_PITCH + own + 16 * j] = weight;
          totals[i] += weight;
        }
        for (auto& run : sums[i]) {
          for (float& sum : run.at) sum *= rescale;
        }
      }
    }
    await_copies<0>();
    load_keys(first + KEYS);
    if (warp_row < rows) add_values(sums, weights + own_row * WEIGHTS_PITCH, values + own * RUN, count);
  }
  admit_next();
  await_copies<0>();

#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const float total = across_row(totals[i], Plus());
    if (own_row + 2 * i >= rows) continue;
    const unsigned number = first_row + own_row + 2 * i;
    const Row row(a, number);
    const Divider divider(a, row.head, largest[i], total);
    float* target = row_of(a.output, row.batch, row.head, row.query);
    if (a.parts > 1) {
      float* partial = partial_sums(a, blockIdx.y, number);
      if (own < 2) partial[own] = own == 0 ? largest[i] : total;
      target = partial + 2;
    }
#pragma unroll
    for (int at = 0; at < RUNS * RUN; ++at) {
      const unsigned column = (own + at / RUN * 16) * RUN + at % RUN;
      const float sum = sums[i][at / RUN].at[at % RUN];
      if (column < a.value_depth.value) target[column] = a.parts > 1 ? sum : divider(sum);
    }
  }
}
