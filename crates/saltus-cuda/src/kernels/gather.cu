// Picks ELEMENTs. Each element of the output has an INDEX for each of the indexed axes.

KERNEL(gather, Picks) {
  const unsigned position = begin();
  if (position >= a.len) return;
  const INDEX* indices = static_cast<const INDEX*>(a.indices.data) + offset(a.indices.map, position);
  unsigned from = offset(a.data.map, position);
  bool is_in_range = true;
  for (unsigned axis = 0; axis < a.depth; ++axis) {
    const long long index = indices[axis * a.index_step], size = a.sizes[axis],
                    entry = index < 0 ? index + size : index;
    if (entry < 0 || entry >= size) {
      *static_cast<longlong2*>(a.fault) = {index, size + 1};
      is_in_range = false;
    }
    from += entry * a.strides[axis];
  }
  Lanes<ELEMENT, 1> value = {};
  if (is_in_range) value = lanes<1>(static_cast<ELEMENT*>(a.data.data) + from);
  store(a.output, position, value);
}
