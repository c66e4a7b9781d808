// Each row by its own expert's weights, as the file stores them. LANES threads share an output.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint LANES = 1;
layout(constant_id = 4) const uint WEIGHT_TYPE = 1;  // Of floats.
layout(constant_id = 5) const uint BITS = 0;
layout(constant_id = 6) const bool HAS_ZERO_POINTS = false;

#include "float_runs.glsl"
#include "lanes.glsl"

layout(push_constant) uniform Parameters { uint rows, columns, depth, group_size; };

FLOAT_INPUT(1, source)
layout(binding = 2) readonly buffer Experts { uint experts[]; };
TYPED_INPUT(3, weights, WEIGHT_TYPE)
layout(binding = 4) readonly buffer Scales { float scales[]; };
INPUT_TENSOR(5, zero_points)

// The values of one word of levels, from the `k`th of a line.
float word_product(uint row, uint line, uint k) {
  uint groups = ceil_div(depth, group_size), group = line * groups + k / group_size;
  uint word = weights_twos[line * (groups * group_size * BITS / 32) + k * BITS / 32];
  float zero = HAS_ZERO_POINTS ? float(zero_points_one(1, group).x) : float(1 << BITS >> 1), sum = 0.0;
  UNROLL for (uint i = 0; i * BITS < 32 && BITS > 0; i += 4) {
    vec4 levels = vec4(uvec4(word) >> (uvec4(0, 1, 2, 3) + i) * BITS & (1 << BITS) - 1);
    if (k + i < depth) sum += dot(levels - zero, source_run(row * depth + k + i, depth - k - i, 0.0));
  }
  return sum * scales[group];
}

void main() {
  uint result = min(global_index() / LANES, rows * columns - 1), row = result / columns;
  uint line = experts[row] * columns + result % columns;
  const uint RUN = BITS == 0 ? 4 : BITS == 2 ? 16 : BITS == 4 ? 8 : 4;
  float sum = 0.0;
  for (uint k = thread_index() % LANES * RUN; k < depth; k += LANES * RUN) {
    sum += BITS > 0 ? word_product(row, line, k)
                    : dot(weights_run(line * depth + k, depth - k, 0.0),
                          source_run(row * depth + k, depth - k, 0.0));
  }
  sum = sum_of_lanes(vec4(sum), 1, LANES).x;
  if (thread_index() % LANES == 0 && global_index() / LANES < rows * columns)
    output_words[result] = floatBitsToUint(sum);
}
