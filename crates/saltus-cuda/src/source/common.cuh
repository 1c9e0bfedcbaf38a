// What every kernel may use. The structs that are not defined here are generated from the Rust ones of the same names.

#define KERNEL(name, Arguments) extern "C" __global__ void name(const __grid_constant__ Arguments a)
#define INFINITY __int_as_float(0x7f800000)

constexpr unsigned WHOLE_WARP = 0xffffffff;

// A kernel may start while the one before it still runs. It calls this before it touches any tensor.
void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, and run as far as its own `await_inputs`.
void admit_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Both, for a short kernel. Returns the number of the thread in the grid.
unsigned begin() {
  admit_next();
  await_inputs();
  return blockIdx.x * blockDim.x + threadIdx.x;
}

unsigned operator/(unsigned number, const Divisor& divisor) {
  return (__umulhi(number, divisor.magic) + number) >> divisor.shift;
}

// Divides `number`, and returns the remainder.
unsigned split(unsigned& number, const Divisor& divisor) {
  const unsigned whole = number;
  number = whole / divisor;
  return whole - number * divisor.value;
}

unsigned offset(const Map& map, unsigned number) {
  unsigned distance = 0;
#pragma unroll 1
  for (unsigned axis = 0; axis < map.inner_axes; ++axis) distance += split(number, map.sizes[axis]) * map.strides[axis];
  return distance + number * map.outer_stride;
}

float* row_of(const Matrix& matrix, unsigned row) { return matrix.data + offset(matrix.rows, row); }

// Neighbouring elements that move in one instruction.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Lanes {
  T at[N];
};

template <int N, class T>
Lanes<T, N>& lanes(T* first) {
  return *reinterpret_cast<Lanes<T, N>*>(first);
}

template <class T, int N>
Lanes<T, N> load(const Operand& operand, unsigned number) {
  T* first = static_cast<T*>(operand.data) + offset(operand.map, number);
  if (operand.is_vector) return lanes<N>(first);
  Lanes<T, N> values;
  for (int lane = 0; lane < N; ++lane) values.at[lane] = first[lane * operand.step];
  return values;
}

template <class T, int N>
void store(const Operand& operand, unsigned number, Lanes<T, N> values) {
  T* first = static_cast<T*>(operand.data) + offset(operand.map, number);
  if (operand.is_vector) {
    lanes<N>(first) = values;
    return;
  }
  for (int lane = 0; lane < N; ++lane) first[lane * operand.step] = values.at[lane];
}

// Starts a copy of `N` floats into shared memory, or of zeros if `is_present` is false.
template <int N>
void copy_async(float* shared, const float* global, bool is_present) {
  const unsigned target = __cvta_generic_to_shared(shared), bytes = is_present ? 4 * N : 0;
  if constexpr (N == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(global), "r"(bytes) : "memory");
  }
}

void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `PENDING` groups of copies are under way, in every thread of the block.
template <int PENDING>
void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncthreads();
}

// Combines the values of each aligned group of `WIDTH` lanes. All of them get the result.
template <int WIDTH, class Combine>
float across_lanes(float value, Combine combine) {
  for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  return value;
}

struct Plus {
  float operator()(float x, float y) const { return x + y; }
};

struct Largest {
  float operator()(float x, float y) const { return fmaxf(x, y); }
};

// These two keep a NaN.
template <class T>
T greater(T x, T y) {
  return x > y || x != x ? x : y;
}

template <class T>
T lesser(T x, T y) {
  return x < y || x != x ? x : y;
}

enum CurveKind { IDENTITY, RELU, LEAKY_RELU, CLIP, SIGMOID, TANH, SWISH, HARD_SIGMOID, HARD_SWISH, GELU, GELU_TANH };

template <class T>
T logistic(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
T activate(const Curve& curve, T x) {
  const T first = curve.first, second = curve.second;
  switch (curve.kind) {
    case RELU:
      return greater(x, T(0));
    case LEAKY_RELU:
      return x < 0 ? x * first : x;
    case CLIP:
      return lesser(greater(x, first), second);
    case SIGMOID:
      return logistic(x);
    case TANH:
      return tanh(x);
    case SWISH:
      return x * logistic(x * first);
    case HARD_SIGMOID:
      return lesser(greater(x * first + second, T(0)), T(1));
    case HARD_SWISH:
      return x * lesser(greater(x * T(1.0 / 6) + T(0.5), T(0)), T(1));
    case GELU:
      return x * T(0.5) * (1 + erf(x * T(0.7071067811865476)));
    case GELU_TANH:
      return x * logistic(T(1.5957691216057308) * (x + T(0.044715) * x * x * x));
    default:
      return x;
  }
}
