#version 450
#include "common.glsl"
#include "math.glsl"
#include "rows.glsl"

layout(push_constant) uniform Parameters { uint rows, row_length, gives_logarithm; };

void main() {
  uint start, length;
  find_row(rows, row_length, start, length);

  vec4 peaks = vec4(-LARGEST_FLOAT);
  FOR_EACH_RUN(i, length) peaks = max(peaks, source_run(start + i, length - i, -INFINITY));
  float peak = largest_of_lanes(vec4(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))), 1, LANES).x;

  // The maxima's ones are counted apart, or they would swamp a small rest in the logarithm.
  float rest = 0.0, excess = 0.0, ties = 0.0;
  FOR_EACH_RUN(i, length) {
    vec4 x = source_run(start + i, length - i, -INFINITY) - peak;
    bvec4 is_peak = equal(floatBitsToUint(x) << 1, uvec4(0));
    add_compensated(rest, excess, sum_of(mix(decay(x), vec4(0), is_peak)));
    ties += sum_of(vec4(is_peak));
  }
  vec2 sums = sum_of_lanes(vec4(rest, ties, 0, 0), 1, LANES).xy;
  precise float sum = sums.x + sums.y;
  precise float lost = sums.x - (sum - sums.y);
  if (sum == 0.0) sum = NAN;  // The whole row is -infinity.

  float log_sum = logarithm(sum) + lost / sum, inverse = 1.0 / sum;
  FOR_EACH_RUN(i, length) {
    precise vec4 x = source_run(start + i, length - i, 0.0) - peak;
    store_run(start + i, length - i, gives_logarithm != 0 ? x - log_sum : decay(x) * inverse);
  }
}
