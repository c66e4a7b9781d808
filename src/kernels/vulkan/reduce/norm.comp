// Layer and RMS normalisation. The mean is taken relative to the row's first value, so a constant
// row gives exactly the bias, and the variance is taken of centred values.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "rows.glsl"

layout(push_constant) uniform Parameters {
  uint rows, row_length, centres, has_scale, has_bias;
  float epsilon;
};

FLOAT_INPUT(2, scale)
FLOAT_INPUT(3, bias)

vec4 centred(uint first, uint count, float origin, float mean) {
  precise vec4 x = (source_run(first, count, origin) - origin) - mean;
  return VECTOR ? x : mix(vec4(0), x, lessThan(uvec4(0, 1, 2, 3), uvec4(count)));
}

void main() {
  uint start, length;
  find_row(rows, row_length, start, length);

  float origin = 0.0, mean = 0.0;
  if (centres != 0) {
    origin = source_at(start);
    float sum = 0.0, excess = 0.0;
    FOR_EACH_RUN(i, length) add_compensated(sum, excess, sum_of(centred(start + i, length - i, origin, 0.0)));
    mean = sum_of_row(sum) / float(row_length);
  }

  float squares = 0.0, excess = 0.0;
  FOR_EACH_RUN(i, length) {
    vec4 x = centred(start + i, length - i, origin, mean);
    add_compensated(squares, excess, dot(x, x));
  }
  float inverse = inversesqrt(sum_of_row(squares) / float(row_length) + epsilon);

  FOR_EACH_RUN(i, length) {
    vec4 y = centred(start + i, length - i, origin, mean) * inverse;
    if (has_scale != 0) y *= scale_run(i, length - i, 0.0);
    if (has_bias != 0) y += bias_run(i, length - i, 0.0);
    store_run(start + i, length - i, y);
  }
}
