// A channels-first GroupNorm whose groups fit in the registers of LANES threads, and so are read once.
// The mean is taken relative to the group's first value, and the variance of centred values.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "rows.glsl"
// Needs math.glsl.
#include "channel_norm.glsl"

layout(constant_id = 6) const uint RUNS = 1;  // For each thread.
layout(constant_id = 7) const uint ACTIVATION = 0;

layout(push_constant) uniform Parameters {
  uint rows, row_length, groups, group_channels, positions, positions_inverse, has_scale, has_bias;
  float epsilon;
};

FLOAT_INPUT(2, scale)
FLOAT_INPUT(3, bias)

uint position_of(uint run) { return (run * LANES + thread_index() % LANES) * 4; }

void main() {
  uint start, length;
  find_row(rows, row_length, start, length);
  float origin = source_floats[start];

  vec4 x[RUNS];
  vec4 sum = vec4(0);
  UNROLL for (uint run = 0; run < RUNS; ++run) {
    uint i = position_of(run);
    x[run] = i < length ? source_run(start + i, length - i, origin) : vec4(origin);
  }
  UNROLL for (uint run = 0; run < RUNS; ++run) {
    precise vec4 relative = x[run] - origin;
    x[run] = relative;
    sum += relative;
  }
  float mean = sum_of_row(sum_of(sum)) / float(row_length);

  vec4 squares = vec4(0);
  UNROLL for (uint run = 0; run < RUNS; ++run) {
    precise vec4 centred = x[run] - mean;
    x[run] = only_present(centred, presence(length - min(length, position_of(run))));
    squares += x[run] * x[run];
  }
  float inverse = inversesqrt(sum_of_row(sum_of(squares)) / float(row_length) + epsilon);

  uint first_channel = start / row_length % groups * group_channels;
  UNROLL for (uint run = 0; run < RUNS; ++run) {
    uint i = position_of(run);
    if (i >= length) continue;
    vec4 y = x[run] * inverse;
    UNROLL for (uint k = 0; k < 4; ++k) {
      uint channel =
          first_channel + quotient(VECTOR ? i : min(i + k, length - 1), positions, positions_inverse);
      if (has_scale != 0) y[k] *= scale_floats[channel];
      if (has_bias != 0) y[k] += bias_floats[channel];
    }
    store_run(start + i, length - i, activate(y, ACTIVATION));
  }
}
