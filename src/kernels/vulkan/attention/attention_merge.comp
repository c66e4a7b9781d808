// Joins the parts of a split attention.comp. LANES threads share four channels of an output row.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint LANES = 1;  // At least the parts.
layout(constant_id = 4) const uint UNDEFINED = 0;
layout(constant_id = 5) const uint OUTPUT_TYPE = 1;

#include "float_runs.glsl"
#include "lanes.glsl"
#include "weighted_mean.glsl"

layout(push_constant) uniform Parameters { uint rows, value_depth, parts; };

TYPED_OUTPUT(OUTPUT_TYPE)
layout(binding = 1) readonly buffer Results { vec4 results[]; };

void main() {
  uint runs = ceil_div(value_depth, 4), part = thread_index() % LANES;
  uint row = global_index() / LANES / runs, channel = global_index() / LANES % runs * 4;
  vec4 softmax = vec4(-LARGEST_FLOAT, 0, 0, 0), sum = vec4(0);
  if (row < rows && part < parts) {
    softmax = results[(row * parts + part) * (1 + runs)];
    sum = results[(row * parts + part) * (1 + runs) + 1 + channel / 4];
  }
  float shrink = decay(softmax.x - largest_of_lanes(softmax.xxxx, 1, LANES).x);
  float total = sum_of_lanes(softmax.yyyy * shrink, 1, LANES).x;
  sum = sum_of_lanes(sum * shrink, 1, LANES);
  if (row < rows && part == 0)
    store_run(row * value_depth + channel, value_depth - channel, weighted_mean(sum, total, softmax.z > 0));
}
