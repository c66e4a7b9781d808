// Rounds rows to float16, in the order in which quantized_fragments.comp reads them:
// [band of 8 rows, block of 32 values, row, octet], with zeros past the depth.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const bool VECTOR = false;  // The depth is a multiple of 8.
layout(constant_id = 3) const uint SOURCE_TYPE = 1;

#include "float_runs.glsl"

layout(push_constant) uniform Parameters { uint count, rows, depth, blocks; };

TYPED_INPUT(1, source, SOURCE_TYPE)

void main() {
  uint index = global_index();
  if (index >= count) return;
  uint row = min(index / 32 / blocks * 8 + index % 32 / 4, rows - 1);
  uint k = index / 32 % blocks * 32 + index % 4 * 8;
  uvec4 halves = uvec4(0);
  if (k < depth) {
    uint first = row * depth + k, left = depth - k;
    halves.xy = to_halves(floatBitsToUint(source_run(first, left, 0.0)));
    halves.zw = to_halves(floatBitsToUint(source_run(first + 4, max(left, 4) - 4, 0.0)));
  }
  output_quads[index] = halves;
}
