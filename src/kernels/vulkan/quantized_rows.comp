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

layout(push_constant) uniform Parameters {
  Epilogue epilogue;
  uint rows, columns, depth, group_shift;
};

#include "float_runs.glsl"
#include "quantized_weights.glsl"

FLOAT_INPUT(3, source)

vec4 sums[ROWS];

void accumulate(Octets octets, uint first_row, uint k) {
  vec4 values[8];
  UNROLL for (uint i = 0; i < 8; ++i) values[i] = centred_values(octets, i);
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    uint start = min(first_row + r, rows - 1) * depth + k;
    vec4 low = source_run(start, depth - k, 0.0);
    vec4 high = source_run(start + 4, max(depth - k, 4) - 4, 0.0);
    vec4 sum = ZERO_POINTS == ZeroPoints_Absent ? vec4(0) : zero_offsets(octets) * -sum_of(low + high);
    UNROLL for (uint i = 0; i < 8; ++i) sum = fma(values[i], vec4(i < 4 ? low[i % 4] : high[i % 4]), sum);
    sums[r] = fma(sum, octets.scale, sums[r]);
  }
}

void main() {
  const uint SLICES = THREADS / 4;
  uint row_tiles = ceil_div(rows, ROWS), panel = group_index() / row_tiles;
  if (panel * 16 >= columns) return;
  uint first_row = group_index() % row_tiles * ROWS, quad = panel * 4 + thread_index() % 4;
  Channels channels = channel_table[min(quad, (columns - 1) / 4)];

  UNROLL for (uint r = 0; r < ROWS; ++r) sums[r] = vec4(0);
  uint octets = ceil_div(depth, 8);
  ROLLED for (uint first = thread_index() / 4; first < octets; first += IN_FLIGHT * SLICES) {
    Octets fetched[IN_FLIGHT];
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) fetched[i] =
        fetch_octets(quad, min(first + i * SLICES, octets - 1));
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * SLICES < octets) accumulate(fetched[i], first_row, 8 * (first + i * SLICES));
    }
  }

  // The threads of slice r finish row r.
  uint slice = thread_index() / 4;
  vec4 total = vec4(0);
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    vec4 sum = sum_of_lanes(sums[r], 4, THREADS);
    if (r == slice) total = sum;
  }
  if (slice < ROWS && first_row + slice < rows && 4 * quad < columns) {
    finish(epilogue, channels, total, (first_row + slice) * columns + 4 * quad, columns - 4 * quad);
  }
}
