// A convolution with one input channel a group. A thread computes four channels of a few pixels,
// which share their weights.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "window.glsl"
// Needs those above.
#include "epilogue.glsl"

layout(constant_id = 4) const uint PIXELS = 1;
layout(constant_id = 5) const bool VECTOR = false;  // ALIGNED, and one output channel a group.

// The window's side if it is a small square, whose taps can then be loaded together; else 0.
layout(constant_id = 6) const int SIDE = 0;
layout(constant_id = 7) const uint SOURCE_TYPE = 1;

layout(push_constant) uniform Parameters {
  Window window;
  Epilogue epilogue;
  uint pixels, input_channels, output_channels;
  uint input_flip;  // Makes a byte unsigned.
  int input_zero;   // Of the unsigned byte.
};

#include "depthwise.glsl"

void main() {
  uint quads = ceil_div(output_channels, 4);
  uint quad = global_index() % quads, first_pixel = global_index() / quads * PIXELS;
  if (first_pixel >= pixels) return;
  uvec4 outputs = min(4 * quad + uvec4(0, 1, 2, 3), output_channels - 1);
  uvec4 inputs = outputs / (output_channels / input_channels);

  ivec2 corners[PIXELS];
  uint image_starts[PIXELS];
  Sums sums[PIXELS];
  UNROLL for (uint p = 0; p < PIXELS; ++p) {
    place_window(window, min(first_pixel + p, pixels - 1), corners[p], image_starts[p]);
    sums[p] = Sums(0);
  }

  ivec2 size = SIDE > 0 ? ivec2(SIDE) : window.size;
  UNROLL for (int y = 0; y < size.x; ++y) {
    UNROLL for (int x = 0; x < size.y; ++x) {
      uint tap_start = (y * size.y + x) * output_channels;
      uvec4 bits;
      if (ALIGNED) {
        bits = weights_quads[tap_start / 4 + quad];
      } else {
        UNROLL for (uint i = 0; i < 4; ++i) bits[i] = weights_words[tap_start + outputs[i]];
      }
      Sums weight = weight_values(bits);
      UNROLL for (uint p = 0; p < PIXELS; ++p) {
        ivec2 position = corners[p] + ivec2(y, x) * window.dilation;
        bool inside = is_inside(window, position);
        uint pixel = image_starts[p] + pixel_at(window, position);
        uint start = inside ? pixel * input_channels : 0;
        if (VECTOR) {
          bits = source_bits(start / 4 + quad);
        } else {
          UNROLL for (uint i = 0; i < 4; ++i) bits[i] = source_one(BYTES, start + inputs[i]).x;
        }
        sums[p] += input_values(inside ? bits : uvec4(input_zero ^ input_flip)) * weight;
      }
    }
  }

  Channels channels = channel_table[quad];
  UNROLL for (uint p = 0; p < PIXELS; ++p) {
    if (first_pixel + p >= pixels) break;
    finish(epilogue, channels, sums[p], (first_pixel + p) * output_channels + 4 * quad,
           output_channels - 4 * quad);
  }
}
