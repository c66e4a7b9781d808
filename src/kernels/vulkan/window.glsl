// A window sliding over a channels-last image. In each pair, x is the height and y the width.
struct Window {
  ivec2 input_size, output_size, size, stride, dilation, pad;
  uvec2 output_size_inverse;
};

// Where the window of an output pixel starts, perhaps in the padding, and its image's first pixel.
void place_window(Window window, uint pixel, out ivec2 corner, out uint image_start) {
  uint line = quotient(pixel, window.output_size.y, window.output_size_inverse.y);
  uint image = quotient(line, window.output_size.x, window.output_size_inverse.x);
  ivec2 position = ivec2(line - image * window.output_size.x, pixel - line * window.output_size.y);
  corner = position * window.stride - window.pad;
  image_start = image * window.input_size.x * window.input_size.y;
}

bool is_inside(Window window, ivec2 position) {
  bool down = uint(position.x) < uint(window.input_size.x),
       across = uint(position.y) < uint(window.input_size.y);
  return down && across;
}

uint pixel_at(Window window, ivec2 position) { return position.x * window.input_size.y + position.y; }
