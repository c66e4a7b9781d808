// A thread pools one pixel's channel, or four channels if their number allows.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"
#include "window.glsl"
// After the values that it uses.
#include "conversions.glsl"

layout(constant_id = 5) const uint POOLING = 0;
layout(constant_id = 6) const uint WIDTH = 1;  // 1 or 4 channels; the unit of `count` and `channels`.
layout(constant_id = 7) const int SIDE = 0;    // As in depthwise.comp.

layout(push_constant) uniform Parameters {
  Window window;
  ivec2 padded_end;
  uint count, channels;
  Conversions conversions;
};

INPUT_TENSOR(1, source)

void main() {
  uint index = global_index();
  if (index >= count) return;
  ivec2 corner;
  uint image_start;
  place_window(window, index / channels, corner, image_start);

  uvec2 neutral = POOLING == Pooling_Max ? lowest_of(TYPE) : uvec2(0);
  uvec2 results[4] = {neutral, neutral, neutral, neutral};
  uint taps = 0;
  ivec2 size = SIDE > 0 ? ivec2(SIDE) : window.size;
  UNROLL for (int y = 0; y < size.x; ++y) {
    UNROLL for (int x = 0; x < size.y; ++x) {
      ivec2 position = corner + ivec2(y, x) * window.dilation;
      bool inside = is_inside(window, position);
      taps += uint(POOLING == Pooling_AverageWithPads ? all(lessThan(position, padded_end)) : inside);
      uint pixel = image_start + pixel_at(window, position);
      uint at = (inside ? pixel * channels : 0) + index % channels;
      uvec2 bits[4];
      if (WIDTH == 4) {
        source_four(size_of(SOURCE_TYPE), at, bits);
      } else {
        bits[0] = source_one(size_of(SOURCE_TYPE), at);
      }
      UNROLL for (uint i = 0; i < WIDTH; ++i) {
        uvec2 value = from_source(conversions, bits[i]);
        value = inside ? value : neutral;
        results[i] = POOLING == Pooling_Max ? larger(TYPE, results[i], value)
                                            : of_real(real(results[i]) + real(value));
      }
    }
  }

  UNROLL for (uint i = 0; i < WIDTH; ++i) {
    if (POOLING != Pooling_Max) results[i] = of_real(divide(real(results[i]), float(taps)));
    results[i] = to_target(conversions, results[i]);
  }
  if (WIDTH == 4) {
    store_four(size_of(TARGET_TYPE), index, results);
  } else {
    store_one(size_of(TARGET_TYPE), index, results[0]);
  }
}
