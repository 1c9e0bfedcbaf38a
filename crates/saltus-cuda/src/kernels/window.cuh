// Where a window lies on an image.

struct Corner {
  int y, x;
};

// The position of the first tap for an output pixel. Pixels are numbered across all images.
Corner corner_of(const Window& window, unsigned pixel) {
  const int x = split(pixel, window.x.outputs), y = split(pixel, window.y.outputs);
  return {y * window.y.stride - window.y.before, x * window.x.stride - window.x.before};
}

bool is_inside(const Window& window, int y, int x) {
  return unsigned(y) < window.y.size && unsigned(x) < window.x.size;
}

// Calls `visit(tap, y, x)` for every tap, in the padding too.
template <class Visit>
void each_tap(const Window& window, unsigned pixel, Visit visit) {
  const Corner corner = corner_of(window, pixel);
  for (int row = 0; row < window.y.taps.value; ++row) {
#pragma unroll 3
    for (int column = 0; column < window.x.taps.value; ++column) {
      visit(row * window.x.taps.value + column, corner.y + row * window.y.dilation,
            corner.x + column * window.x.dilation);
    }
  }
}

// `N` channels of the pixel at a position, or `padding` outside the image.
template <int N>
Lanes<float, N> read_pixel(const Window& window, float* image, int y, int x, float padding) {
  Lanes<float, N> values;
  for (float& value : values.at) value = padding;
  if (is_inside(window, y, x)) values = lanes<N>(image + (y * window.y.step + x * window.x.step));
  return values;
}
