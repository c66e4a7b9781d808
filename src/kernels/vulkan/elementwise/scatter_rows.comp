// Checks Scatter's rows, and counts them all from the start.
#version 450
#include "common.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const uint INDEX_BYTES = 4;

layout(push_constant) uniform Parameters { uint first, count, size; };

INPUT_TENSOR(1, indices)
layout(binding = 2) buffer Report { uint report[]; };

void main() {
  if (global_index() >= count) return;
  uvec2 index = indices_one(INDEX_BYTES, first + global_index());
  if (INDEX_BYTES == 4) index.y = int(index.x) >> 31;
  uint row = int(index.x) < 0 ? index.x + size : index.x;
  bool is_valid = row < size && int(index.y) == int(index.x) >> 31;
  if (!is_valid && atomicExchange(report[2], 1) == 0) report[0] = index.x, report[1] = index.y;
  output_words[global_index()] = is_valid ? row : size;
}
