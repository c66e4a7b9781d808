// Cooperative matrices of float16 that 32 threads fill and read directly: 16 left lines by 8 right lines,
// over 16 values of the depth. Vulkan leaves open which thread holds which element, so these functions are
// used only on a device where fragment_probe.comp has got the right product with them.
//
// The threads form 8 rows of 4. Those of a row have the same two left lines and the same right line, and each
// has its own four values of the depth. They get the sums of their two left lines, each with its own two
// right lines. SWAPPED, which the including shader declares, differs between NVIDIA's drivers.

#define LeftFragment coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define RightFragment coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define SumFragment coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>

uint lane_down() { return gl_SubgroupInvocationID / 4; }
uint lane_across() { return gl_SubgroupInvocationID % 4; }

// Two lines in the order in which the registers hold them. A word has two values.
uvec4 interleave(uvec2 first_line, uvec2 second_line) { return uvec4(first_line, second_line).xzyw; }

LeftFragment left_fragment(uvec4 interleaved) {
  uvec4 words = SWAPPED ? interleaved.xzyw : interleaved;
  LeftFragment fragment;
  UNROLL for (uint i = 0; i < 8; ++i) fragment[i] = unpackFloat2x16(words[i / 2])[i % 2];
  return fragment;
}

RightFragment right_fragment(uvec2 words) {
  RightFragment fragment;
  UNROLL for (uint i = 0; i < 4; ++i) fragment[i] = unpackFloat2x16(words[i / 2])[i % 2];
  return fragment;
}

// Of the thread's two left lines, with right line 2 * lane_across() + `line`.
vec2 sums_of_right(SumFragment sums, uint line) {
  return line == 0 ? vec2(sums[0], sums[2]) : vec2(sums[1], sums[3]);
}

// Of one of the thread's left lines, with its two right lines.
vec2 sums_of_left(SumFragment sums, uint line) {
  return line == 0 ? vec2(sums[0], sums[1]) : vec2(sums[2], sums[3]);
}
