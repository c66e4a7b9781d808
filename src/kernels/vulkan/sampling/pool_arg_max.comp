// A thread searches one window.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "window.glsl"

layout(push_constant) uniform Parameters {
  Window window;
  uint count;
};

layout(binding = 0) writeonly buffer Positions { int positions[]; };
layout(binding = 1) readonly buffer Planes { float planes[]; };

void main() {
  uint index = global_index();
  if (index >= count) return;
  ivec2 corner;
  uint plane_start;
  place_window(window, index, corner, plane_start);

  int winner = -1;
  float best = 0.0;
  for (int y = 0; y < window.size.x; ++y) {
    for (int x = 0; x < window.size.y; ++x) {
      ivec2 position = corner + ivec2(y, x) * window.dilation;
      if (!is_inside(window, position)) continue;
      float value = planes[plane_start + pixel_at(window, position)];
      if (winner >= 0 && (is_nan(best) || !(is_nan(value) || is_below(best, value)))) continue;
      best = value;
      winner = int(pixel_at(window, position));
    }
  }
  positions[index] = max(winner, 0);
}
