// Cooperative matrices that 32 threads fill and read directly: 16 columns by 16 values of the depth, by
// 8 rows. Vulkan leaves open which thread holds which element, so these functions are used only on a device
// where fragment_probe.comp has got the right product with them.
//
// The threads form 8 lines of 4. Those of a line have the same two columns of weights and the same row of
// input, and each has its own four values of the depth. They get the sums of their two columns, each for
// its own two rows. SWAPPED, which the including shader declares, differs between NVIDIA's drivers.

#define WeightFragment coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define InputFragment coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define SumFragment coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>

uint lane_down() { return gl_SubgroupInvocationID / 4; }
uint lane_across() { return gl_SubgroupInvocationID % 4; }

// A word holds two float16.
WeightFragment weight_fragment(uvec2 first_column, uvec2 second_column) {
  uvec4 words = uvec4(first_column.x, second_column.x, first_column.y, second_column.y);
  if (SWAPPED) words = words.xzyw;
  WeightFragment fragment;
  UNROLL for (uint i = 0; i < 8; ++i) fragment[i] = unpackFloat2x16(words[i / 2])[i % 2];
  return fragment;
}

InputFragment input_fragment(uvec2 words) {
  InputFragment fragment;
  UNROLL for (uint i = 0; i < 4; ++i) fragment[i] = unpackFloat2x16(words[i / 2])[i % 2];
  return fragment;
}

// Of the thread's two columns, in row 2 * lane_across() + `row`.
vec2 sums_of_row(SumFragment sums, uint row) {
  return row == 0 ? vec2(sums[0], sums[2]) : vec2(sums[1], sums[3]);
}
