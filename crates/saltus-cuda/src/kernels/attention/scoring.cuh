// The rows of an attention, and the end of each row's softmax.

// A row, from its number among those of all groups and batch entries.
struct Row {
  unsigned batch, group, head, query;

  Row(const Attend& a, unsigned number) {
    query = split(number, a.rows);
    group = split(number, a.groups);
    batch = number;
    head = group * a.heads_per_group.value + split(query, a.heads_per_group);
  }
};

// What is taken from scores before they are exponentiated. While all are masked, that is nothing.
float shift_of(float largest) { return largest == -INFINITY ? 0 : largest; }

// Turns a row's weighted sums of values into its results.
struct Divider {
  float factor;
  bool is_zero;

  // `total` is the sum of the weights, which were taken relative to the `largest` score.
  Divider(const Attend& a, unsigned head, float largest, float total) {
    float rescale = 1;
    if (a.sinks) {
      const float sink = a.sinks[head * a.sink_step], shift = shift_of(fmaxf(largest, sink));
      rescale = expf(largest - shift);
      total = total * rescale + expf(sink - shift);
    }
    factor = rescale / total;
    is_zero = total == 0 ? a.is_zero_if_masked : a.is_zero_if_nan && total != total;
  }

  float operator()(float sum) const { return is_zero ? 0 : sum * factor; }
};

// What a part of the keys gives for a row: its largest score, its total weight, and then its sums.
float* partial_sums(const Attend& a, unsigned part, unsigned row) {
  return a.sums + (part * a.all_rows + row) * (a.value_depth.value + 2);
}
