// Merges the moments of each group's channels and parts. Gives each channel the centre, factor and
// shift of y = (x - centre) * factor + shift, or else its new running statistic.
#version 450
#include "common.glsl"
#include "lanes.glsl"
#include "math.glsl"

layout(constant_id = 2) const uint LANES = 1;  // For each group.
layout(constant_id = 3) const uint MODE = BatchNormMode_Training;

layout(push_constant) uniform Parameters {
  uint groups, group_channels, channels, parts, has_scale, has_bias;
  float epsilon, momentum;
};

layout(binding = 0) writeonly buffer Coefficients { vec4 coefficients[]; };
layout(binding = 0) writeonly buffer Updated { float updated[]; };
layout(binding = 1) readonly buffer Moments { vec4 moments[]; };
layout(binding = 2) readonly buffer Scale { float scale[]; };
layout(binding = 3) readonly buffer Bias { float bias[]; };
layout(binding = 4) readonly buffer RunningMean { float running_mean[]; };
layout(binding = 5) readonly buffer RunningVariance { float running_variance[]; };

float relative_mean(vec4 part, float origin) {
  precise float mean = (part.w - origin) + part.y;
  return mean;
}

void main() {
  uint wanted = group_index() * (THREADS / LANES) + thread_index() / LANES;
  uint group = min(wanted, groups - 1), lane = thread_index() % LANES;

  float origin = 0.0, mean = 0.0, variance = 0.0;
  if (MODE == BatchNormMode_Inference || parts == 0) {
    if (MODE != BatchNormMode_NewVariance) origin = running_mean[group];
    if (MODE != BatchNormMode_NewMean) variance = running_variance[group];
  } else {
    uint count = group_channels * parts, first = group * count;
    origin = moments[first].w;
    vec4 sums = vec4(0), excess = vec4(0);
    for (uint i = lane; i < count; i += LANES) {
      vec4 part = moments[first + i];
      add_compensated(sums.x, excess.x, part.x);
      add_compensated(sums.y, excess.y, part.x * relative_mean(part, origin));
    }
    vec4 totals = sum_of_lanes(sums, 1, LANES);
    mean = totals.y / totals.x;
    for (uint i = lane; i < count; i += LANES) {
      vec4 part = moments[first + i];
      float step = relative_mean(part, origin) - mean;
      add_compensated(sums.z, excess.z, part.z + part.x * step * step);
    }
    variance = sum_of_lanes(sums, 1, LANES).z / totals.x;
  }
  if (wanted >= groups) return;

  precise float centre = origin + mean;
  precise float remainder = (origin - centre) + mean;  // What a float cannot hold of the mean.
  for (uint i = group * group_channels + lane; i < (group + 1) * group_channels; i += LANES) {
    if (MODE == BatchNormMode_NewMean) {
      updated[i] = running_mean[i] * momentum + centre * (1.0 - momentum);
    } else if (MODE == BatchNormMode_NewVariance) {
      updated[i] = running_variance[i] * momentum + variance * (1.0 - momentum);
    } else {
      float factor = inversesqrt(variance + epsilon) * (has_scale != 0 ? scale[i % channels] : 1.0);
      float shift = has_bias != 0 ? bias[i % channels] : 0.0;
      coefficients[i] = vec4(centre, factor, remainder == 0.0 ? shift : shift - remainder * factor, 0);
    }
  }
}
