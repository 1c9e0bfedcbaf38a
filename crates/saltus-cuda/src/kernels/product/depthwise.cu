// A depthwise convolution. A thread takes LANES channels of one output pixel, and `channels` counts such threads.

KERNEL(depthwise, Product) {
  unsigned pixel = begin();
  const unsigned channel = split(pixel, a.channels) * LANES;
  if (pixel >= a.rows) return;
  float* image = row_of(a.left, pixel) + channel;
  const Destination<LANES> destination(a.epilogue, pixel, channel);
  Lanes<float, LANES> sums = {};
  each_tap(a.window, pixel, [&](int tap, int y, int x) {
    const auto values = read_pixel<LANES>(a.window, image, y, x, 0);
    const auto weights = lanes<LANES>(a.right + tap * a.columns + channel);
    for (int lane = 0; lane < LANES; ++lane) sums.at[lane] += values.at[lane] * weights.at[lane];
  });
  destination.store(sums);
}
