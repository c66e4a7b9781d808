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

  float sum = 0.0, excess = 0.0;
  FOR_EACH_RUN(i, length) {
    add_compensated(sum, excess, sum_of(decay(source_run(start + i, length - i, -INFINITY) - peak)));
  }
  sum = sum_of_row(sum);
  if (sum == 0.0) sum = NAN;  // The whole row is -infinity.

  float log_sum = logarithm(sum), inverse = 1.0 / sum;
  FOR_EACH_RUN(i, length) {
    precise vec4 x = source_run(start + i, length - i, 0.0) - peak;
    store_run(start + i, length - i, gives_logarithm != 0 ? x - log_sum : decay(x) * inverse);
  }
}
