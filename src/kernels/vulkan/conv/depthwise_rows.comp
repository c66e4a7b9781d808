// A depthwise convolution where there is work enough for a thread to take four channels of several
// neighbouring pixels in a line. Their windows overlap, so each input is loaded once for all of them.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "window.glsl"
// Each needs those above.
#include "epilogue.glsl"

#include "depthwise_rows_interface.h"

#include "depthwise.glsl"

void main() {
  uint runs = ceil_div(window.output_size.y, PIXELS);
  uint quad = global_index() % quads, run = global_index() / quads, line = run / runs;
  if (line >= lines) return;
  uint first_pixel = line * window.output_size.y + (run - line * runs) * PIXELS;
  ivec2 corner;
  uint image_start;
  place_window(window, first_pixel, corner, image_start);

  Sums sums[PIXELS];
  UNROLL for (int p = 0; p < PIXELS; ++p) sums[p] = Sums(0);
  ROLLED for (int y = 0; y < window.size.x; ++y) {
    Sums taps[WIDTH];
    UNROLL for (int x = 0; x < WIDTH; ++x) taps[x] =
        weight_values(weights_quads[(y * WIDTH + x) * quads + quad]);
    UNROLL for (int i = 0; i < (PIXELS - 1) * STRIDE + WIDTH; ++i) {
      ivec2 position = corner + ivec2(y * window.dilation.x, i);
      bool inside = is_inside(window, position);
      uvec4 bits = source_bits((inside ? image_start + pixel_at(window, position) : 0) * quads + quad);
      Sums value = input_values(inside ? bits : uvec4(input_zero ^ input_flip));
      UNROLL for (int p = 0; p < PIXELS; ++p) {
        int x = i - p * STRIDE;
        if (x >= 0 && x < WIDTH) sums[p] += value * taps[x];
      }
    }
  }

  Channels channels = channel_table[quad];
  UNROLL for (int p = 0; p < PIXELS; ++p) {
    if (first_pixel + p < (line + 1) * window.output_size.y)
      finish(epilogue, channels, sums[p], ((first_pixel + p) * quads + quad) * 4, 4);
  }
}
