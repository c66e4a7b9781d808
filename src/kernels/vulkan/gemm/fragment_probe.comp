// One product of small whole numbers through fragments.glsl, as float32 [right line, left line].
#version 450
#include "common.glsl"

layout(constant_id = 2) const bool SWAPPED = false;

#include "fragments.glsl"
#include "math.glsl"
#include "tensors.glsl"
// Needs those above.
#include "halves.glsl"

INPUT_TENSOR(1, lines)  // 16 float32 for each left line, and then for each right one.

uvec2 values_of(uint line) { return to_halves(lines_quads[4 * line + lane_across()]); }

void main() {
  LeftFragment left = left_fragment(interleave(values_of(2 * lane_down()), values_of(2 * lane_down() + 1)));
  SumFragment sums = coopMatMulAdd(left, right_fragment(values_of(16 + lane_down())), SumFragment(0));
  // A fragment of another length would have elements that nothing has set.
  bool fits = LeftFragment(0).length() == 8 && RightFragment(0).length() == 4 && sums.length() == 4;
  UNROLL for (uint i = 0; i < 4; ++i) {
    output_words[(2 * lane_across() + i / 2) * 16 + 2 * lane_down() + i % 2] =
        fits ? floatBitsToUint(sums_of_right(sums, i / 2)[i % 2]) : 0;
  }
}
