// Chooses a token, as ir/attention_ops.h describes. A workgroup takes a row.
//
// Nothing is sorted. The least weight that a limit keeps is found a byte of its bits at a time, from a
// histogram of the weights that share the bytes found so far. Sums are integers, so that their order is free.
#version 450
#include "common.glsl"
#include "math.glsl"
// Needs those above.
#include "lanes.glsl"

layout(push_constant) uniform Parameters { uint size, words; };

struct Settings {
  float temperature, top_k, top_p, min_p, penalty, draw;
};

layout(binding = 0) writeonly buffer Output { int tokens[]; };
layout(binding = 1) readonly buffer Logits { float logits[]; };
layout(binding = 2) readonly buffer AllSettings { Settings all_settings[]; };
layout(binding = 3) readonly buffer Penalised { uint penalised[]; };
// A thread's own weights that are not negligible, and their tokens.
layout(binding = 4) buffer Candidates { uvec2 candidates[]; };

const float NEGLIGIBLE = 1.0 / (1 << 30);
const float WHOLE = float(1 << 30);  // The sum of the kept weights, as an integer.

shared uint histogram[256], groups[16], found[2], best;

Settings settings;
uint own_count = 0;

float logit_of(uint token) {
  float x = logits[group_index() * size + token];
  if (token / 32 >= words || (penalised[group_index() * words + token / 32] >> token % 32 & 1) == 0) return x;
  return x > 0.0 ? x / settings.penalty : x * settings.penalty;
}

uint place_of(uint i) { return (group_index() * ceil_div(size, THREADS) + i) * THREADS + thread_index(); }
#define FOR_EACH_CANDIDATE(i) for (uint i = 0; i < own_count; ++i)

float total_from(uint least) {
  float sum = 0.0;
  FOR_EACH_CANDIDATE(i)
  sum += candidates[place_of(i)].x >= least ? uintBitsToFloat(candidates[place_of(i)].x) : 0.0;
  return sum_of_lanes(vec4(sum), 1, THREADS).x;
}

// Goes down from the largest key until the amounts reach `wanted`. A weight's amount is 1 if `unit` is 0.
uint select_key(uint least, float unit, uint wanted, bool by_token) {
  uint prefix = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (uint bin = thread_index(); bin < 256; bin += THREADS) histogram[bin] = 0;
    if (thread_index() < 16) groups[thread_index()] = 0;
    barrier();
    FOR_EACH_CANDIDATE(i) {
      uvec2 candidate = candidates[place_of(i)];
      uint key = by_token ? ~candidate.y : candidate.x;
      if (candidate.x >= least && (key ^ prefix) >> shift >> 8 == 0)
        atomicAdd(histogram[key >> shift & 255],
                  unit == 0.0 ? 1 : uint(ceil(uintBitsToFloat(candidate.x) * unit)));
    }
    barrier();
    for (uint bin = thread_index(); bin < 256; bin += THREADS) atomicAdd(groups[bin / 16], histogram[bin]);
    barrier();
    if (thread_index() == 0) {
      uint group = 15, left = wanted;
      for (; group > 0 && groups[group] < left; --group) left -= groups[group];
      uint bin = 16 * group + 15;
      for (; bin > 16 * group && histogram[bin] < left; --bin) left -= histogram[bin];
      found[0] = bin, found[1] = left;
    }
    barrier();
    prefix |= found[0] << shift, wanted = found[1];
  }
  return prefix;
}

void main() {
  settings = all_settings[group_index()];
  float own_peak = -INFINITY, has_nan = 0.0;
  uint own_best = 0;
  if (thread_index() == 0) best = ~0u;
  for (uint first = thread_index(); first < size; first += 8 * THREADS) {
    float x[8];
    UNROLL for (uint i = 0; i < 8; ++i) x[i] = logit_of(min(first + i * THREADS, size - 1));
    UNROLL for (uint i = 0; i < 8; ++i) {
      if (is_nan(x[i])) has_nan = 1.0;
      if (x[i] > own_peak) own_peak = x[i], own_best = min(first + i * THREADS, size - 1);
    }
  }
  vec2 peak = largest_of_lanes(vec4(own_peak, has_nan, 0, 0), 1, THREADS).xy;
  if (own_peak == peak.x) atomicMin(best, own_best);
  barrier();
  bool is_undefined = peak.y > 0.0 || !is_finite(peak.x);
  if (is_undefined || settings.temperature == 0.0) {
    if (thread_index() == 0) tokens[group_index()] = is_undefined ? -1 : int(best);
    return;
  }

  // The least of the threads' peaks is exceeded by as many tokens as there are threads.
  float lowest_peak = -largest_of_lanes(vec4(-own_peak), 1, THREADS).x;
  float cut = settings.top_k > 0.0 && settings.top_k <= float(THREADS) ? lowest_peak : -INFINITY;
  for (uint first = thread_index(); first < size; first += 8 * THREADS) {
    float x[8];
    UNROLL for (uint i = 0; i < 8; ++i) x[i] = logit_of(min(first + i * THREADS, size - 1));
    UNROLL for (uint i = 0; i < 8; ++i) {
      float weight = exp(max((x[i] - peak.x) / settings.temperature, -80.0));
      if (first + i * THREADS < size && x[i] >= cut && weight >= NEGLIGIBLE)
        candidates[place_of(own_count++)] = uvec2(floatBitsToUint(weight), first + i * THREADS);
    }
  }

  uint least = settings.top_k > 0.0 ? select_key(0, 0.0, uint(settings.top_k), false) : 0;
  if (settings.top_p < 1.0)
    least =
        max(least, select_key(least, WHOLE / total_from(least), max(uint(settings.top_p * WHOLE), 1), false));
  least = max(least, floatBitsToUint(settings.min_p));
  // Amounts are rounded up, so with a little to spare they always reach the draw.
  uint token =
      ~select_key(least, WHOLE * 1.000002 / total_from(least), uint(settings.draw * WHOLE) + 1, true);
  if (thread_index() == 0) tokens[group_index()] = int(token < size ? token : best);
}
