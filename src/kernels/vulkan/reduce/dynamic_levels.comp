// Each workgroup finds the extremes of its share of a tensor. A last one, alone, turns those into levels.
#version 450
#include "common.glsl"
#include "math.glsl"
// Needs those above.
#include "lanes.glsl"

layout(push_constant) uniform Parameters { uint count, groups, is_last; };

layout(binding = 0) writeonly buffer Output { vec2 results[]; };
layout(binding = 1) readonly buffer Source { vec4 source[]; };

void main() {
  vec4 low = vec4(0), high = vec4(0);
  bool has_nan = false;
  for (uint first = 4 * global_index(); first < count; first += 4 * THREADS * groups) {
    vec4 run = mix(vec4(0), source[first / 4], lessThan(uvec4(0, 1, 2, 3), uvec4(count - first)));
    has_nan = has_nan || any(greaterThan(floatBitsToUint(run) << 1, uvec4(0xFF000000u)));
    low = min(low, run), high = max(high, run);
  }
  vec3 found = largest_of_lanes(vec4(-min(min(low.x, low.y), min(low.z, low.w)),
                                     max(max(high.x, high.y), max(high.z, high.w)), has_nan, 0),
                                1, THREADS)
                   .xyz;
  if (thread_index() != 0) return;
  if (found.z > 0.0) {
    results[group_index()] = vec2(NAN, 0);
  } else if (is_last == 0) {
    results[group_index()] = vec2(-found.x, found.y);
  } else {
    precise float range = found.x + found.y;
    float scale = range == 0.0 ? 1.0 : divide(range, 255.0), level = round_even(divide(found.x, scale));
    results[0] = vec2(scale, is_nan(level) ? 0.0 : min(level, 255.0));
  }
}
