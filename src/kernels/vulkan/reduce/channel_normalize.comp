// Applies each channel's coefficients, as channel_statistics.comp leaves them.
#version 450
#include "common.glsl"
#include "math.glsl"
// These need math.glsl.
#include "channel_norm.glsl"
#include "channel_parts.glsl"

layout(constant_id = 6) const uint ACTIVATION = 0;

FLOAT_OUTPUT
layout(binding = 2) readonly buffer Coefficients { vec4 coefficients[]; };

void main() {
  Share share = find_share();
  if (!share.exists) return;
  vec4 centre, factor, shift;
  UNROLL for (uint i = 0; i < 4; ++i) {
    vec4 own =
        coefficients[share.sample_index * channels + min(share.channel + (ACROSS ? i : 0), channels - 1)];
    centre[i] = own.x, factor[i] = own.y, shift[i] = own.z;
  }
  for (uint run = share.first; run < share.end; run += BATCH * LANES) {
    vec4 x[BATCH];
    uint first[BATCH], left[BATCH];
    UNROLL for (uint k = 0; k < BATCH; ++k) {
      locate(share, run + k * LANES, first[k], left[k]);
      x[k] = left[k] > 0 ? source_run(first[k], left[k], 0.0) : vec4(0);
    }
    UNROLL for (uint k = 0; k < BATCH; ++k) {
      precise vec4 centred = x[k] - centre;
      if (left[k] > 0) store_run(first[k], left[k], activate(centred * factor + shift, ACTIVATION));
    }
  }
}
