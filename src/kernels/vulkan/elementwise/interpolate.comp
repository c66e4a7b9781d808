// A thread sums the taps of one element, or of four neighbours. A position out of range is reported
// and never followed.
#version 450
#include "common.glsl"

layout(constant_id = 2) const uint WIDTH = 1;  // 1 or 4 elements; the unit of `count` and `inner`.

layout(push_constant) uniform Parameters { uint count, inner, slices, taps, axis_size; };

layout(binding = 0) writeonly buffer OutputValues { float output_values[]; };
layout(binding = 0) writeonly buffer OutputQuads { vec4 output_quads[]; };
layout(binding = 1) readonly buffer SourceValues { float source_values[]; };
layout(binding = 1) readonly buffer SourceQuads { vec4 source_quads[]; };
layout(binding = 2) readonly buffer Positions { int positions[]; };
layout(binding = 3) readonly buffer Weights { float weights[]; };
layout(binding = 4) writeonly buffer Fault { uvec4 fault; };  // As in gather.comp.

void main() {
  uint index = global_index();
  if (index >= count) return;
  uint slice = index / inner;
  vec4 sum = vec4(0);
  for (uint tap = slice % slices; tap < taps * slices; tap += slices) {
    int position = positions[tap];
    if (uint(position) >= axis_size) {
      fault = uvec4(position, position >> 31, 1, 0);
      break;
    }
    uint at = (slice / slices * axis_size + position) * inner + index % inner;
    sum += weights[tap] * (WIDTH == 4 ? source_quads[at] : vec4(source_values[at]));
  }
  if (WIDTH == 4) {
    output_quads[index] = sum;
  } else {
    output_values[index] = sum.x;
  }
}
