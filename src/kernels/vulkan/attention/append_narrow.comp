// Writes float32 rows into a narrower cache, in place. LANES threads share a row.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
// These need those.
#include "halves.glsl"
#include "lanes.glsl"

layout(constant_id = 2) const uint CACHE_TYPE = 1;
const uint LANES = 16;

layout(push_constant) uniform Parameters {
  uvec4 fresh_layout;  // Strides of sequence, head and row; first element.
  uint count, heads, fresh_rows, rows, width, first_kept;
};

layout(binding = 1) readonly buffer Fresh { float fresh[]; };
layout(binding = 2) readonly buffer Kept { int kept[]; };

vec4 run_at(uint first, uint column) {
  vec4 run;
  UNROLL for (uint i = 0; i < 4; ++i) run[i] = fresh[first + min(column + i, width - 1)];
  return run;
}

void main() {
  uint line = min(global_index() / LANES, count - 1), lane = thread_index() % LANES;
  uint row = line % fresh_rows, matrix = line / fresh_rows;
  uint first = matrix / heads * fresh_layout.x + matrix % heads * fresh_layout.y + row * fresh_layout.z +
               fresh_layout.w;
  row += clamp(kept[first_kept + matrix / heads], 0, int(rows));

  float scale = 1.0;
  if (CACHE_TYPE == DType_I8) {
    vec4 peaks = vec4(0);
    for (uint column = 4 * lane; column < width; column += 4 * LANES) {
      vec4 run = run_at(first, column);
      peaks = max(peaks, mix(vec4(INFINITY), abs(run), finite_lanes(run)));
    }
    peaks = largest_of_lanes(peaks, 1, LANES);
    scale = divide(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 127.0);
    if (!is_finite(scale)) scale = NAN;
  }
  if (row >= rows || global_index() / LANES >= count) return;

  uint target = (matrix * rows + row) * (CACHE_TYPE == DType_I8 ? width + 4 : width);
  if (CACHE_TYPE == DType_I8 && lane == 0) output_words[(target + width) / 4] = floatBitsToUint(scale);
  for (uint column = 4 * lane; column < width; column += 4 * LANES) {
    vec4 run = run_at(first, column);
    if (CACHE_TYPE == DType_I8) {
      output_words[(target + column) / 4] =
          pack_bytes(uvec4(ivec4(scale > 0.0 ? round_small(run / scale) : vec4(0))));
    } else if (width % 4 == 0) {
      output_pairs[(target + column) / 4] = narrow_four(CACHE_TYPE, run);
    } else {
      for (uint i = 0; i < min(4, width - column); ++i)
        store_one(2, target + column + i, uvec2(narrow_pair(CACHE_TYPE, vec2(run[i], 0)), 0));
    }
  }
}
