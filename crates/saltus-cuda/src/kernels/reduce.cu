// Folds groups of ELEMENTs. Each becomes a TOTAL by TERM, two of those join by COMBINE, and RESULT is what is stored.

using T = ELEMENT;

constexpr bool IS_FLOAT = T(0.5) != 0, IS_SIGNED = T(-1) < T(1);

T highest() { return IS_FLOAT ? T(INFINITY) : T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED)); }
T lowest() { return IS_SIGNED ? T(-highest() - 1) : T(0); }

// An element and its place in the group, or no element at all if that is negative.
struct Located {
  T value;
  int member;
};

// A NaN beats every number.
template <bool GREATEST, bool LAST>
Located better(Located x, Located y) {
  if (x.member < 0 || y.member < 0) return x.member < 0 ? y : x;
  const bool x_is_nan = x.value != x.value, y_is_nan = y.value != y.value;
  if (x_is_nan != y_is_nan) return x_is_nan ? x : y;
  if (x_is_nan || x.value == y.value) return (x.member > y.member) == LAST ? x : y;
  return (x.value > y.value) == GREATEST ? x : y;
}

TOTAL term(T x, unsigned member) { return TERM; }
TOTAL combine(TOTAL x, TOTAL y) { return COMBINE; }

KERNEL(reduce, Groups) {
  __shared__ TOTAL totals[THREADS];
  const unsigned teams = THREADS / a.team, spacing = a.members_are_inner ? 1 : teams;
  const unsigned rank = threadIdx.x / spacing % a.team;
  const unsigned group = blockIdx.x * teams + (a.members_are_inner ? threadIdx.x / a.team : threadIdx.x % teams);
  begin();

  TOTAL total = NEUTRAL;
  if (group < a.count) {
    const T* input = static_cast<const T*>(a.input) + offset(a.starts, group);
    const auto fold = [&](auto distance) {
#pragma unroll 4
      for (unsigned member = rank; member < a.len; member += a.team) {
        total = combine(total, term(input[distance(member)], member));
      }
    };
    if (a.members.inner_axes == 0) {
      fold([&](unsigned member) { return member * a.members.outer_stride; });
    } else {
      fold([&](unsigned member) { return offset(a.members, member); });
    }
  }
  for (unsigned half = a.team / 2; half > 0; half /= 2) {
    if (rank >= half && rank < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (rank < half) total = combine(total, totals[threadIdx.x + half * spacing]);
  }
  if (rank == 0 && group < a.count) {
    auto result = RESULT;
    static_cast<decltype(result)*>(a.output)[offset(a.results, group)] = result;
  }
}
