// One or a few rows by quantized weights, where reading the weights is the whole cost. A workgroup
// takes a panel; its threads take the four quads of successive octets, so that they read one span.
#version 450
#include "common.glsl"
#include "lanes.glsl"
#include "math.glsl"
#include "tensors.glsl"
// Needs those above.
#include "epilogue.glsl"

layout(constant_id = 3) const uint ROWS = 1;
layout(constant_id = 4) const uint BITS = 4;
layout(constant_id = 5) const uint ZERO_POINTS = 0;
layout(constant_id = 6) const bool VECTOR = false;  // The depth is a multiple of 8.
layout(constant_id = 7) const uint IN_FLIGHT = 1;   // Fetches that a thread starts before using one.

layout(constant_id = 8) const bool EVEN = false;  // Every fetch lies within the depth.

layout(push_constant) uniform Parameters {
  Epilogue epilogue;
  uint rows, columns, depth, group_shift, value_mask;
};

#include "float_runs.glsl"
#include "quantized_weights.glsl"

FLOAT_INPUT(3, source)

vec4 sums[ROWS];

// Eight values of each row, or zeros past the depth.
mat2x4 fetch_input(uint row, uint k) {
  uint start = row * depth + k, count = max(depth, k) - k;
  if (VECTOR && !EVEN && count == 0) return mat2x4(0);
  return mat2x4(source_run(start, count, 0.0), source_run(start + 4, max(count, 4) - 4, 0.0));
}

void accumulate(Octets octets, mat2x4 x[ROWS]) {
  vec4 values[8];
  UNROLL for (uint i = 0; i < 8; ++i) values[i] = centred_values(octets, i);
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    vec4 sum = ZERO_POINTS == ZeroPoints_Absent ? vec4(0) : zero_offsets(octets) * -sum_of(x[r][0] + x[r][1]);
    UNROLL for (uint i = 0; i < 8; ++i) sum = fma(values[i], vec4(x[r][i / 4][i % 4]), sum);
    sums[r] = fma(sum, octets.scale, sums[r]);
  }
}

void main() {
  const uint SLICES = THREADS / 4;
  uint row_tiles = ROWS == 1 ? 1 : ceil_div(rows, ROWS), panel = group_index() / row_tiles;
  if (panel * 16 >= columns) return;
  uint first_row = group_index() % row_tiles * ROWS, quad = panel * 4 + thread_index() % 4;
  uint slice = thread_index() / 4, octets = ceil_div(depth, 8);

  // Starting from the bias leaves nothing to wait for at the end.
  vec4 bias = slice == 0 ? channel_table[min(quad, (columns - 1) / 4)].bias : vec4(0);
  UNROLL for (uint r = 0; r < ROWS; ++r) sums[r] = bias;
  // With no branch inside, a compiler cannot move the fetches down to where they are used.
  ROLLED for (uint first = slice; first < octets; first += IN_FLIGHT * SLICES) {
    Octets fetched[IN_FLIGHT];
    mat2x4 x[IN_FLIGHT][ROWS];
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      uint octet = first + i * SLICES;
      fetched[i] = fetch_octets(quad, EVEN ? octet : min(octet, octets - 1));
      UNROLL for (uint r = 0; r < ROWS; ++r) x[i][r] = fetch_input(min(first_row + r, rows - 1), 8 * octet);
    }
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) accumulate(fetched[i], x[i]);
  }

  // The threads of slice r finish row r.
  vec4 total = vec4(0);
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    vec4 sum = sum_of_lanes(sums[r], 4, THREADS);
    if (r == slice) total = sum;
  }
  if (slice < ROWS && first_row + slice < rows && 4 * quad < columns) {
    finish(epilogue, Channels(vec4(1), vec4(0), ivec4(0)), total, (first_row + slice) * columns + 4 * quad,
           columns - 4 * quad);
  }
}
