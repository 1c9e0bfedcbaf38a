// Resampling, with a thread for each element of the output. `x` is an entry of an axis, less any padding before it.

int clamped(int x, const SampledAxis& axis) { return min(max(x, 0), axis.size - 1); }
int wrapped(int x, int period) { return (x % period + period) % period; }

#ifdef POSITION
// Where an entry of the output lies in the input.
float position(int x, const SampledAxis& axis) { return POSITION; }
#endif

#ifdef SOURCE

// Copies the ELEMENT that SOURCE names along each axis. A negative entry lies outside the input.
KERNEL(pick, Sampled) {
  unsigned rest = begin(), from = 0, to = 0;
  if (rest >= a.len) return;
  bool is_outside = false;
  for (unsigned number = 0; number < a.rank; ++number) {
    const SampledAxis& axis = a.axes[number];
    const int entry = split(rest, axis.len), x = entry - axis.before, source = axis.is_changed ? (SOURCE) : entry;
    is_outside |= source < 0;
    from += source * axis.input_stride;
    to += entry * axis.output_stride;
  }
  const ELEMENT* value = is_outside ? static_cast<const ELEMENT*>(a.fill) : static_cast<const ELEMENT*>(a.input) + from;
  static_cast<ELEMENT*>(a.output)[to] = value ? *value : 0;
}

#else

// Sums the corners of the cell around each position, which has two along every axis that changes.
KERNEL(interpolate, Sampled) {
  const unsigned element = begin();
  if (element >= a.len) return;
  unsigned corners = 1, to = 0;
  for (unsigned number = 0; number < a.rank; ++number) corners <<= a.axes[number].is_changed;
  float total = 0;
  for (unsigned corner = 0; corner < corners; ++corner) {
    unsigned rest = element, sides = corner, from = 0;
    float weight = 1;
    to = 0;
    for (unsigned number = 0; number < a.rank; ++number) {
      const SampledAxis& axis = a.axes[number];
      int entry = split(rest, axis.len);
      to += entry * axis.output_stride;
      if (axis.is_changed) {
        const float exact = position(entry, axis), below = floorf(exact);
        weight *= sides % 2 ? exact - below : 1 - (exact - below);
        entry = clamped(int(below) + sides % 2, axis);
        sides /= 2;
      }
      from += entry * axis.input_stride;
    }
    if (weight != 0) total += weight * static_cast<const float*>(a.input)[from];
  }
  static_cast<float*>(a.output)[to] = total;
}

#endif
