// Attention with a running softmax, so that only one tile of scores exists at a time. A workgroup
// takes a few query rows that share a key head. For each tile of keys, a thread first scores one
// key against those rows, and then adds a share of the values to four output channels.
//
// With SPLIT, `parts` workgroups take the tiles in turn, and leave their results for
// attention_merge.comp. Those of a row and part are (peak, total, has_keys, 0), and then the sums.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint QUADS = 1;        // Of query rows.
layout(constant_id = 4) const uint VALUE_LANES = 1;  // Threads side by side along the output channels.
layout(constant_id = 5) const uint RUNS = 1;         // Loads that a thread starts before using one.
layout(constant_id = 6) const bool SPLIT = false;
layout(constant_id = 7) const uint UNDEFINED = 0;
layout(constant_id = 8) const int LEFT_WINDOW = 0;
layout(constant_id = 9) const int RIGHT_WINDOW = 0;
layout(constant_id = 10) const float SOFTCAP = 0;
layout(constant_id = 11) const bool HIDES = true;  // Else the operator has a fill.
layout(constant_id = 12) const uint FILL_BITS = 0;
layout(constant_id = 13) const int BIAS_KEY_STRIDE = -1;  // -1 if there is none, as for the mask.
layout(constant_id = 14) const int MASK_KEY_STRIDE = -1;
layout(constant_id = 15) const bool HAS_SPANS = false;
layout(constant_id = 16) const bool HAS_SINKS = false;
const uint ROWS = 4 * QUADS;
const float HIDDEN = -1.0;  // In place of a weight.

#include "float_runs.glsl"
#include "lanes.glsl"
#include "weighted_mean.glsl"

layout(push_constant) uniform Parameters {
  // Strides of batch, head and position; first element.
  uvec4 q_layout, k_layout, v_layout, bias_layout, mask_layout;
  uint first_span, span_stride, first_sink;
  uint batches, key_heads, heads_per_key, queries, most_keys, depth, value_depth;
  float scale;
  uint parts;
};

FLOAT_OUTPUT
FLOAT_INPUT(1, q)
FLOAT_INPUT(2, k)
FLOAT_INPUT(3, v)
layout(binding = 4) readonly buffer Bias { float bias[]; };
layout(binding = 5) readonly buffer Mask { uint mask[]; };
layout(binding = 6) readonly buffer Spans { int spans[]; };
layout(binding = 7) readonly buffer Sinks { float sinks[]; };

shared vec4 weights[QUADS][THREADS];

uint start_of(uvec4 strides, uint batch, uint head, uint position) {
  return batch * strides.x + head * strides.y + position * strides.z + strides.w;
}

// Caps, masks and biases a score. Returns whether the key counts.
bool finish_score(inout float score, uint batch, uint head, uint query, uint key) {
  if (SOFTCAP > 0.0) score = keep_nan(score, SOFTCAP * hyperbolic_tangent(score / SOFTCAP));
  if (MASK_KEY_STRIDE >= 0) {
    uint at = start_of(mask_layout, batch, head, query) + key * MASK_KEY_STRIDE;
    if (bitfieldExtract(mask[at / 4], int(at % 4 * 8), 8) == 0) {
      if (HIDES) return false;
      score = uintBitsToFloat(FILL_BITS);
    }
  }
  if (BIAS_KEY_STRIDE < 0) return true;
  float added = bias[start_of(bias_layout, batch, head, query) + key * BIAS_KEY_STRIDE];
  score += added;
  return !HIDES || floatBitsToUint(added) != MINUS_INFINITY_BITS;
}

void main() {
  uint thread = thread_index(), id = group_index(), rows = queries * heads_per_key;
  uint channel_tiles = ceil_div(value_depth, 4 * VALUE_LANES), row_tiles = ceil_div(rows, ROWS);
  uint part = SPLIT ? id % parts : 0, part_count = SPLIT ? parts : 1;
  id /= part_count;
  uint channel = (id % channel_tiles * VALUE_LANES + thread % VALUE_LANES) * 4;
  id /= channel_tiles;
  uint first_row = id % row_tiles * ROWS;
  id /= row_tiles;
  uint key_head = id % key_heads, batch = id / key_heads;
  if (batch >= batches) return;
  int position = int(most_keys) - int(queries), keys = int(most_keys), real_queries = int(queries);
  if (HAS_SPANS) {
    uint span = first_span + batch * span_stride;
    position = clamp(spans[span], -(1 << 29), 1 << 29);  // Adding a window must not overflow.
    keys = clamp(spans[span + 1], 0, keys);
    real_queries = spans[span + 2];
  }

  uint query[ROWS], head[ROWS];
  vec4 sums[ROWS], peaks[QUADS], totals[QUADS], spoilt[QUADS];
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    uint row = min(first_row + r, rows - 1);
    query[r] = row / heads_per_key;
    head[r] = key_head * heads_per_key + row % heads_per_key;
    sums[r] = vec4(0);
    float sink = HAS_SINKS && part == 0 ? sinks[first_sink + head[r]] : -INFINITY;
    peaks[r / 4][r % 4] = is_finite(sink) ? sink : -LARGEST_FLOAT;
    totals[r / 4][r % 4] = float(is_finite(sink) && thread < VALUE_LANES);
    spoilt[r / 4][r % 4] = float(spoils(sink));
  }
  uint begin = clamp(position + int(query[0]) - LEFT_WINDOW, 0, keys);
  uint end = clamp(position + int(query[ROWS - 1]) + RIGHT_WINDOW + 1, 0, keys);
  if (int(query[0]) >= real_queries) end = 0;
  // A scale that shrinks comes first, so that a product overflows only if its score does.
  float key_scale = abs(scale) <= 1.0 ? scale : 1.0, score_scale = abs(scale) <= 1.0 ? 1.0 : scale;

  for (uint tile = begin + part * THREADS; tile < end; tile += part_count * THREADS) {
    uint key = tile + thread;
    vec4 scores[QUADS];
    UNROLL for (uint i = 0; i < QUADS; ++i) scores[i] = vec4(0);
    if (key < end) {
      for (uint first = 0; first < depth; first += 4 * RUNS) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint d = first + 4 * u;
          vec4 run = k_run(start_of(k_layout, batch, key_head, key) + d, depth - d, 0.0) * key_scale;
          UNROLL for (uint r = 0; r < ROWS; ++r) {
            scores[r / 4][r % 4] +=
                dot(run, q_run(start_of(q_layout, batch, head[r], query[r]) + d, depth - d, 0.0));
          }
        }
      }
    }
    bvec4 seen[QUADS];
    UNROLL for (uint r = 0; r < ROWS; ++r) {
      float score = scores[r / 4][r % 4] * score_scale;
      int ahead = int(key) - position - int(query[r]);
      bool counts =
          key < end && int(query[r]) < real_queries && ahead >= -LEFT_WINDOW && ahead <= RIGHT_WINDOW;
      if (counts) counts = finish_score(score, batch, head[r], query[r], key);
      if (counts && spoils(score)) spoilt[r / 4][r % 4] = 1.0;
      seen[r / 4][r % 4] = counts;
      scores[r / 4][r % 4] = counts && !spoils(score) ? score : -INFINITY;
    }

    UNROLL for (uint i = 0; i < QUADS; ++i) {
      vec4 peak = max(peaks[i], largest_of_lanes(scores[i], 1, THREADS));
      vec4 shrink = decay(peaks[i] - peak);
      peaks[i] = peak;
      totals[i] *= shrink;
      UNROLL for (uint j = 0; j < 4; ++j) sums[4 * i + j] *= shrink[j];
      weights[i][thread] = mix(vec4(HIDDEN), decay(scores[i] - peak), seen[i]);
    }
    barrier();
    if (channel < value_depth) {
      const uint SLICES = THREADS / VALUE_LANES;
      for (uint first = thread / VALUE_LANES; first < min(THREADS, end - tile); first += RUNS * SLICES) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint t = first + u * SLICES;  // Past the end it is hidden.
          vec4 run = v_run(start_of(v_layout, batch, key_head, min(tile + t, end - 1)) + channel,
                           value_depth - channel, 0.0);
          bool is_plain = all(finite_lanes(run));  // Else a weight of zero would not stop it.
          UNROLL for (uint i = 0; i < QUADS; ++i) {
            vec4 marked = weights[i][t], weight = max(marked, 0.0);
            totals[i] += weight;
            if (is_plain) {
              UNROLL for (uint j = 0; j < 4; ++j) sums[4 * i + j] += weight[j] * run;
            } else {
              UNROLL for (uint j = 0; j < 4; ++j) {
                if (marked[j] != HIDDEN) sums[4 * i + j] += weight[j] * run;
              }
            }
          }
        }
      }
    }
    barrier();
  }

  UNROLL for (uint r = 0; r < ROWS; ++r) {
    if (r % 4 == 0) {
      totals[r / 4] = sum_of_lanes(totals[r / 4], VALUE_LANES, THREADS);
      spoilt[r / 4] = largest_of_lanes(spoilt[r / 4], 1, THREADS);
    }
    vec4 sum = sum_of_lanes(sums[r], VALUE_LANES, THREADS);
    if (thread < VALUE_LANES && channel < value_depth && first_row + r < rows) {
      uint row = (batch * queries + query[r]) * key_heads * heads_per_key + head[r];
      float total = spoilt[r / 4][r % 4] > 0.0 ? NAN : totals[r / 4][r % 4];
      bool has_keys = keys > 0 && int(query[r]) < real_queries;
      if (SPLIT) {
        uint first = (row * parts + part) * (1 + ceil_div(value_depth, 4));
        if (channel == 0) output_vectors[first] = vec4(peaks[r / 4][r % 4], total, has_keys, 0);
        output_vectors[first + 1 + channel / 4] = sum;
      } else {
        store_run(row * value_depth + channel, value_depth - channel, weighted_mean(sum, total, has_keys));
      }
    }
  }
}
