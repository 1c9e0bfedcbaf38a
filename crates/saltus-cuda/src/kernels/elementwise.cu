// One function of the elements of several tensors. A thread takes LANES neighbours.
//
// INPUTS(EACH) lists the slot and the type of each input, and BODY computes an OUTPUT from them.

using T = OUTPUT;

// Integers wrap, which C++ allows only to unsigned ones.
template <class Integer>
unsigned long long wide(Integer x) {
  return x;
}

template <class Integer>
bool is_minus_one(Integer x) {
  return x < 1 && x + 1 == 0;
}

// Never fused with a sum, so that a chain gives the same bits as its steps would one by one.
float product(float x, float y) { return __fmul_rn(x, y); }
double product(double x, double y) { return __dmul_rn(x, y); }

// Gives a remainder the sign of the divisor.
T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder > 0) != (divisor > 0) ? remainder + divisor : remainder;
}

template <class Float>
Float softplus(Float x) {
  return log1p(exp(-fabs(x))) + greater(x, Float(0));
}

float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

float from_bfloat(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }

unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

unsigned short to_bfloat(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#define PARAMETER(slot, Type) Type v##slot,
#define LOAD(slot, Type) const auto input##slot = load<Type, LANES>(a.inputs[slot], first);
#define ARGUMENT(slot, Type) input##slot.at[lane],

T compute(INPUTS(PARAMETER) unsigned position){BODY}

KERNEL(elementwise, Elementwise) {
  const unsigned first = begin() * LANES;
  if (first >= a.len) return;
  INPUTS(LOAD)
  Lanes<T, LANES> results;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) results.at[lane] = compute(INPUTS(ARGUMENT) first + lane);
  store(a.output, first, results);
}
