// Turns pairs of channels, with a thread for each channel.

KERNEL(rotate, Rotation) {
  unsigned rest = begin();
  if (rest >= a.len) return;
  const unsigned channel = split(rest, a.sizes[2]), position = split(rest, a.sizes[1]), head = split(rest, a.sizes[0]);
  const auto own_row = [&](const Heads& heads) { return row_of(heads, rest, head, position); };
  float value = own_row(a.input)[channel];
  if (channel < 2 * a.pairs) {
    const bool is_second = a.pairs_neighbours ? channel % 2 : channel >= a.pairs;
    const unsigned distance = a.pairs_neighbours ? 1 : a.pairs, first = is_second ? channel - distance : channel;
    const unsigned entry = a.has_entry_per_channel ? channel : a.pairs_neighbours ? first / 2 : first;
    const float partner = is_second ? own_row(a.input)[first] : -own_row(a.input)[first + distance];
    value = value * own_row(a.cosines)[entry] + partner * own_row(a.sines)[entry];
  }
  own_row(a.output)[channel] = value;
}
