// Copies between host and device memory, without the delay of switching to a transfer engine.
#version 450
#include "common.glsl"

layout(push_constant) uniform Parameters { uint count; };

layout(binding = 0) writeonly buffer Output { uvec4 destination[]; };
layout(binding = 1) readonly buffer Input { uvec4 source[]; };

void main() {
  if (global_index() < count) destination[global_index()] = source[global_index()];
}
