// Writes a * b + c * d into a cache of floats, in place. That is a rotation of the new keys. The operands are
// views of shape [sequence, row, head, outer, inner]. A thread writes two elements.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const uint CACHE_TYPE = 1;
layout(constant_id = 3) const uint A_TYPE = 1;
layout(constant_id = 4) const uint B_TYPE = 1;
layout(constant_id = 5) const uint C_TYPE = 1;
layout(constant_id = 6) const uint D_TYPE = 1;
const bool VECTOR = false;

#include "float_runs.glsl"

layout(push_constant) uniform Parameters {
  uint layouts[4][6];  // The strides, and then the first element.
  uint count, heads, fresh_rows, rows, width, inner, first_kept;
};

TYPED_OUTPUT(CACHE_TYPE)
layout(binding = 1) readonly buffer Kept { int kept[]; };
TYPED_INPUT(2, a, A_TYPE)
TYPED_INPUT(3, b, B_TYPE)
TYPED_INPUT(4, c, C_TYPE)
TYPED_INPUT(5, d, D_TYPE)

void main() {
  uint index = 2 * global_index();
  if (index >= count) return;
  uint column = index % width, row = index / width % fresh_rows, matrix = index / width / fresh_rows;
  vec2 pair;
  UNROLL for (uint i = 0; i < 2; ++i) {
    uvec4 at;
    UNROLL for (uint n = 0; n < 4; ++n) {
      at[n] = matrix / heads * layouts[n][0] + row * layouts[n][1] + matrix % heads * layouts[n][2] +
              (column + i) / inner * layouts[n][3] + (column + i) % inner * layouts[n][4] + layouts[n][5];
    }
    precise float rotated = a_at(at.x) * b_at(at.y) + c_at(at.z) * d_at(at.w);
    pair[i] = rotated;
  }
  row += clamp(kept[first_kept + matrix / heads], 0, int(rows));
  if (row >= rows) return;
  uint target = (matrix * rows + row) * width + column;
  if (CACHE_TYPE == DType_F32) {
    output_floats[target] = pair.x, output_floats[target + 1] = pair.y;
  } else {
    output_twos[target / 2] = narrow_pair(CACHE_TYPE, pair);
  }
}
