// For each part of each channel: its count, its mean relative to an origin, its sum of centred
// squares, and that origin, which is the channel's first value.
#version 450
#include "common.glsl"
#include "math.glsl"
// These need math.glsl.
#include "channel_norm.glsl"
#include "channel_parts.glsl"
#include "lanes.glsl"

layout(binding = 0) writeonly buffer Output { vec4 moments[]; };

// Along a channel, the four components are one channel too.
vec4 sum_of_team(vec4 mine) { return sum_of_lanes(ACROSS ? mine : vec4(sum_of(mine)), WIDTH, WIDTH * LANES); }

void main() {
  Share share = find_share();
  vec4 origin = vec4(source_floats[share.start]);
  if (ACROSS && share.exists) origin = source_run(share.start, channels - share.channel, 0.0);

  // Each batch is centred on its own mean, and then merged as Chan, Golub and LeVeque do.
  vec4 count = vec4(0), mean = vec4(0), squares = vec4(0);
  for (uint run = share.first; run < share.end; run += BATCH * LANES) {
    vec4 x[BATCH], present[BATCH];
    UNROLL for (uint k = 0; k < BATCH; ++k) {
      uint first, left;
      locate(share, run + k * LANES, first, left);
      present[k] = VECTOR ? vec4(left > 0) : presence(left);
      x[k] = left > 0 ? source_run(first, left, 0.0) : vec4(0);
    }
    vec4 added = vec4(0), sum = vec4(0);
    UNROLL for (uint k = 0; k < BATCH; ++k) {
      precise vec4 relative = x[k] - origin;
      x[k] = only_present(relative, present[k]);
      added += present[k];
      sum += x[k];
    }
    vec4 own_mean = sum / max(added, 1.0);
    UNROLL for (uint k = 0; k < BATCH; ++k) squares += present[k] * (x[k] - own_mean) * (x[k] - own_mean);
    vec4 step = own_mean - mean, weight = added / max(count + added, 1.0);
    squares += count * weight * step * step;
    mean += weight * step;
    count += added;
  }

  vec4 total = sum_of_team(count);
  vec4 team_mean = sum_of_team(count * mean) / max(total, 1.0);
  squares = sum_of_team(squares + count * (mean - team_mean) * (mean - team_mean));
  if (!share.exists || thread_index() / WIDTH % LANES != 0) return;
  UNROLL for (uint i = 0; i < (ACROSS ? 4 : 1); ++i) {
    if (share.channel + i >= channels) continue;
    moments[(share.sample_index * channels + share.channel + i) * parts + share.part] =
        vec4(total[i], team_mean[i], squares[i], origin[i]);
  }
}
