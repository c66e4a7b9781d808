// Streams through two buffers, to measure the memory's bandwidth.
#version 450
#include "common.glsl"

layout(constant_id = 2) const bool COPIES = false;  // From the first to the second; else both are read.
layout(constant_id = 3) const uint VECTORS = 1;     // For each thread.

layout(push_constant) uniform Parameters { uint groups; };
layout(binding = 0) readonly buffer First { uvec4 first[]; };
layout(binding = 1) buffer Second { uvec4 second[]; };

void main() {
  if (group_index() >= groups) return;
  uint start = group_index() * THREADS * VECTORS + thread_index();
  uvec4 values[VECTORS];
  UNROLL for (uint i = 0; i < VECTORS; ++i) values[i] = first[start + i * THREADS];
  if (COPIES) {
    // Scrambled, since some devices compress uniform data.
    UNROLL for (uint i = 0; i < VECTORS; ++i) {
      second[start + i * THREADS] = (values[i] + start + uvec4(0, 1, 2, 3)) * 0x9E3779B1u;
    }
    return;
  }
  uvec4 sum = uvec4(0);
  UNROLL for (uint i = 0; i < VECTORS; ++i) sum += values[i] ^ second[start + i * THREADS];
  if (sum == uvec4(1, 2, 3, 4)) second[start] = sum;  // Hardly ever, but the loads must stay.
}
