// For shaders in which LANES threads share a row of floats and pass over it several times.

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint LANES = 1;
layout(constant_id = 4) const uint SOURCE_TYPE = 1;
layout(constant_id = 5) const uint OUTPUT_TYPE = 1;

#include "float_runs.glsl"
#include "lanes.glsl"

TYPED_OUTPUT(OUTPUT_TYPE)
TYPED_INPUT(1, source, SOURCE_TYPE)

// Surplus threads get an empty row, since they must still reach the barriers.
void find_row(uint rows, uint row_length, out uint start, out uint length) {
  uint row = group_index() * (THREADS / LANES) + thread_index() / LANES;
  start = min(row, rows - 1) * row_length;
  length = row < rows ? row_length : 0;
}

#define FOR_EACH_RUN(i, length) for (uint i = thread_index() % LANES * 4; i < length; i += 4 * LANES)

float sum_of_row(float mine) { return sum_of_lanes(vec4(mine), 1, LANES).x; }
