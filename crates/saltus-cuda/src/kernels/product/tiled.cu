// A product, or a convolution whose windows are gathered as they are needed.
//
// A block computes one tile of the output over one part of the depth. Operands stream through shared memory, STEP
// deep at a time and STAGES steps ahead, with the depth innermost on both sides.

constexpr int WARPS_ACROSS = TILE_COLUMNS / WARP_COLUMNS, THREADS = 32 * WARPS_ACROSS * (TILE_ROWS / WARP_ROWS);
// The padding puts eight neighbouring rows in different banks.
constexpr int PITCH = STEP + 4, SUMS_PITCH = TILE_COLUMNS + 8;
constexpr int STAGE_FLOATS = (TILE_ROWS + TILE_COLUMNS) * PITCH;
constexpr int LOADS_PER_ROW = STEP / LANES, ROWS_PER_PASS = THREADS / LOADS_PER_ROW;

#if TENSOR_CORES

// A warp's sums, in the fragments of 16 by 8 that the tensor cores take. Operands are rounded to TF32.
struct WarpSums {
  static constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;
  float sums[DOWN][ACROSS][4] = {};

  // Four blocks of 8 rows by 4 floats. Each group of eight lanes names the rows of one.
  static void load_blocks(unsigned (&blocks)[4], const float* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
                 : "r"(unsigned(__cvta_generic_to_shared(row))));
    for (unsigned& bits : blocks) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  }

  void add_step(const float* left, const float* right, unsigned lane) {
    left += lane % 16 * PITCH + lane / 16 * 4;
    right += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 4;
#pragma unroll
    for (int k = 0; k < STEP; k += 8) {
      unsigned x[DOWN][4], w[ACROSS / 2][4];
      for (int i = 0; i < DOWN; ++i) load_blocks(x[i], left + 16 * i * PITCH + k);
      for (int j = 0; j < ACROSS / 2; ++j) load_blocks(w[j], right + 16 * j * PITCH + k);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) {
#pragma unroll
        for (int j = 0; j < ACROSS; ++j) {
          float (&sum)[4] = sums[i][j];
          asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
              "{%0, %1, %2, %3};"
              : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
              : "r"(x[i][0]), "r"(x[i][1]), "r"(x[i][2]), "r"(x[i][3]), "r"(w[j / 2][j % 2 * 2]),
                "r"(w[j / 2][j % 2 * 2 + 1]));
        }
      }
    }
  }

  void write(float* corner, unsigned lane) const {
    corner += lane / 4 * SUMS_PITCH + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * DOWN; ++i) {
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        lanes<2>(corner + 8 * i * SUMS_PITCH + 8 * j) = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
      }
    }
  }
};

#else

// A warp's sums. Its lanes form 4 rows by 8 columns, repeated to fill the warp's tile.
struct WarpSums {
  static constexpr int DOWN = WARP_ROWS / 4, ACROSS = WARP_COLUMNS / 8;
  static constexpr int UNROLLED = DOWN * ACROSS > 32 ? 2 : STEP / 4;
  float sums[DOWN][ACROSS] = {};

  // Neighbouring lanes share a row or a column, which lets shared memory serve them together.
  static unsigned lane_row(unsigned lane) { return lane % 2 + lane / 16 * 2; }
  static unsigned lane_column(unsigned lane) { return lane / 2 % 8; }

  void add_step(float* left, float* right, unsigned lane) {
    left += lane_row(lane) * PITCH;
    right += lane_column(lane) * PITCH;
#pragma unroll UNROLLED
    for (int k = 0; k < STEP; k += 4) {
      Lanes<float, 4> x[DOWN];
#pragma unroll
      for (int i = 0; i < DOWN; ++i) x[i] = lanes<4>(left + 4 * i * PITCH + k);
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        const auto w = lanes<4>(right + 8 * j * PITCH + k);
#pragma unroll
        for (int at = 0; at < 4; ++at) {
#pragma unroll
          for (int i = 0; i < DOWN; ++i) sums[i][j] = fmaf(x[i].at[at], w.at[at], sums[i][j]);
        }
      }
    }
  }

  void write(float* corner, unsigned lane) const {
    corner += lane_row(lane) * SUMS_PITCH + lane_column(lane);
#pragma unroll
    for (int i = 0; i < DOWN; ++i) {
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) corner[4 * i * SUMS_PITCH + 8 * j] = sums[i][j];
    }
  }
};

#endif

// The first tap of a row's window: its distance from the start of the left operand, and its place in the image.
struct alignas(16) Origin {
  int distance, y, x;
};

// The distances of a row from the starts of the output and of the residual.
struct alignas(8) Place {
  unsigned output, residual;
};

// A block's part of the product.
struct Tile {
  const Product& a;
  unsigned batch, first_row, first_column;

  explicit Tile(const Product& a) : a(a) {
    const unsigned down = (a.rows + TILE_ROWS - 1) / TILE_ROWS, across = (a.columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    first_column = blockIdx.x % across * TILE_COLUMNS;
    first_row = blockIdx.x / across % down * TILE_ROWS;
    batch = blockIdx.x / across / down;
  }

  // Rows and columns are numbered across all batches. Rows past the end repeat the last, and their sums are dropped.
  unsigned output_row(unsigned row) const {
    return min(first_row + row, a.rows - 1) + (a.is_grouped ? 0 : batch * a.rows);
  }
  unsigned output_column(unsigned column) const {
    return first_column + column + (a.is_grouped ? batch * a.columns : 0);
  }

  Origin origin(unsigned pixel) const {
    const Corner corner = corner_of(a.window, pixel);
    const unsigned channel = a.is_grouped ? batch * a.channels.value : 0;
    const unsigned image = offset(a.left.rows, pixel) + channel * a.left.step;
    return {int(image + unsigned(corner.y) * a.window.y.step + unsigned(corner.x) * a.window.x.step), corner.y,
            corner.x};
  }

  void load_step(float* stage, const Origin* origins, const float* right, unsigned step) const {
    const unsigned own_row = threadIdx.x / LOADS_PER_ROW, within = threadIdx.x % LOADS_PER_ROW * LANES;
    const bool is_deep = step * STEP + within >= a.depth;
    const unsigned k = is_deep ? 0 : step * STEP + within;
    unsigned tap = k;
    const unsigned channel = split(tap, a.channels);
    const int x = split(tap, a.window.x.taps) * a.window.x.dilation, y = tap * a.window.y.dilation;
    const unsigned shift = unsigned(y) * a.window.y.step + unsigned(x) * a.window.x.step + channel * a.left.step;
    stage += own_row * PITCH + within;
#pragma unroll 8
    for (int row = 0; row < TILE_ROWS; row += ROWS_PER_PASS) {
      const Origin origin = origins[own_row + row];
      const bool is_present = !is_deep && is_inside(a.window, origin.y + y, origin.x + x);
      copy_async<LANES>(stage + row * PITCH, a.left.data + (is_present ? origin.distance + shift : 0), is_present);
    }
#pragma unroll 8
    for (int row = 0; row < TILE_COLUMNS; row += ROWS_PER_PASS) {
      const unsigned column = min(first_column + own_row + row, a.columns - 1);
      copy_async<LANES>(stage + (TILE_ROWS + row) * PITCH, right + (column * a.right_stride + k), !is_deep);
    }
  }

  // A thread keeps to `N` columns, and takes a few rows at a time so that their loads overlap.
  template <int N>
  void store(float* sums, const Place* places) const {
    constexpr unsigned PER_ROW = TILE_COLUMNS / N, BURST = N == 1 ? 1 : TILE_ROWS * PER_ROW > 4 * THREADS ? 4 : 1;
    const unsigned own_column = threadIdx.x % PER_ROW * N, column = output_column(own_column);
    if (first_column + own_column >= a.columns) return;
    const unsigned rows = min(TILE_ROWS, a.rows - first_row), spacing = THREADS / PER_ROW;
    float* output = a.epilogue.output.data + blockIdx.y * a.part_stride + column;
    const auto bias = read_if_present<N>(a.epilogue.bias, column);
#pragma unroll 1
    for (unsigned top = threadIdx.x / PER_ROW; top < rows; top += BURST * spacing) {
      Lanes<float, N> residuals[BURST], totals[BURST];
#pragma unroll
      for (unsigned at = 0, row = top; at < BURST; ++at, row += spacing) {
        if (row >= rows) continue;
        residuals[at] = read_if_present<N>(a.epilogue.residual.data, places[row].residual + column);
        totals[at] = lanes<N>(sums + row * SUMS_PITCH + own_column);
      }
#pragma unroll
      for (unsigned at = 0, row = top; at < BURST; ++at, row += spacing) {
        if (row < rows) lanes<N>(output + places[row].output) = finished(a.epilogue, totals[at], bias, residuals[at]);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) tiled_product(const __grid_constant__ Product a) {
  extern __shared__ __align__(16) float stages[];
  __shared__ Origin origins[TILE_ROWS];
  __shared__ Place places[TILE_ROWS];
  const Tile tile(a);
  for (unsigned row = threadIdx.x; row < TILE_ROWS; row += THREADS) origins[row] = tile.origin(tile.output_row(row));
  const float* right = a.right + offset(a.right_batches, tile.batch);
  const unsigned first_step = blockIdx.y * a.steps, steps = min(a.steps, (a.depth + STEP - 1) / STEP - first_step);
  if (tile.first_row == 0) {
    const unsigned columns = min(TILE_COLUMNS, a.columns - tile.first_column);
    for (unsigned line = threadIdx.x; line < columns * min(steps, 16); line += THREADS) {
      prefetch(right + (tile.first_column + line % columns) * a.right_stride + (first_step + line / columns) * STEP);
    }
  }
  __syncthreads();
  await_inputs();

  const auto load = [&](unsigned step) {
    if (step < steps) tile.load_step(stages + step % STAGES * STAGE_FLOATS, origins, right, first_step + step);
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) load(step);
  for (unsigned row = threadIdx.x; row < TILE_ROWS; row += THREADS) {
    const unsigned number = tile.output_row(row);
    places[row] = {offset(a.epilogue.output.rows, number), offset(a.epilogue.residual.rows, number)};
  }

  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const unsigned warp_row = warp / WARPS_ACROSS * WARP_ROWS, warp_column = warp % WARPS_ACROSS * WARP_COLUMNS;
  const bool has_work = tile.first_row + warp_row < a.rows && tile.first_column + warp_column < a.columns;
  WarpSums sums;
#pragma unroll 1
  for (unsigned step = 0; step < steps; ++step) {
    await_copies<STAGES - 2>();
    load(step + STAGES - 1);
    float* stage = stages + step % STAGES * STAGE_FLOATS;
    if (has_work) sums.add_step(stage + warp_row * PITCH, stage + (TILE_ROWS + warp_column) * PITCH, lane);
  }
  admit_next();

  // The sums change hands, so that each thread stores neighbours.
  await_copies<0>();
  sums.write(stages + warp_row * SUMS_PITCH + warp_column, lane);
  __syncthreads();
  if (a.stores_lanes) {
    tile.store<4>(stages, places);
  } else {
    tile.store<1>(stages, places);
  }
}
