// Pooling of channels-last images. A thread takes LANES channels of one output pixel.

KERNEL(pool, Pooled) {
  unsigned pixel = begin();
  if (pixel >= a.threads) return;
  const unsigned channel = split(pixel, a.threads_per_pixel) * LANES;
  float* image = row_of(a.input, pixel) + channel;
  const float neutral = a.is_average ? 0 : -INFINITY;

  Lanes<float, LANES> totals;
  for (float& total : totals.at) total = neutral;
  int count = 0;
  each_tap(a.window, pixel, [&](int, int y, int x) {
    const auto values = read_pixel<LANES>(a.window, image, y, x, neutral);
    for (int lane = 0; lane < LANES; ++lane) {
      totals.at[lane] = a.is_average ? totals.at[lane] + values.at[lane] : fmaxf(totals.at[lane], values.at[lane]);
    }
    count += a.counts_padding ? y < a.window.y.end && x < a.window.x.end : is_inside(a.window, y, x);
  });
  if (a.is_average) {
    for (float& total : totals.at) total /= count;
  }
  lanes<LANES>(row_of(a.output, pixel) + channel) = totals;
}
