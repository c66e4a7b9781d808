// Attention with a running softmax, so that only one tile of scores exists at a time. A workgroup
// takes a few query rows that share a key head. For each tile of keys, a thread first scores one
// key against those rows, and then adds a share of the values to four output channels.
//
// With SPLIT, `parts` workgroups take the tiles in turn, and leave their results for
// attention_merge.comp. Those of a row and part are (peak, total, keys, 0), and then the sums.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint QUADS = 1;        // Of query rows.
layout(constant_id = 4) const uint VALUE_LANES = 1;  // Threads side by side along the output channels.
layout(constant_id = 5) const uint RUNS = 1;         // Loads that a thread starts before using one.
layout(constant_id = 6) const bool SPLIT = false;
const uint ROWS = 4 * QUADS;

#include "float_runs.glsl"
#include "lanes.glsl"

layout(push_constant) uniform Parameters {
  uvec4 q_layout, k_layout, v_layout, mask_layout;  // Strides of batch, head and position; first element.
  uint mask_key_stride, has_mask, causal, has_kept, first_kept;
  uint batches, key_heads, heads_per_key, queries, most_keys, depth, value_depth;
  float scale;
  uint parts;
};

FLOAT_OUTPUT
FLOAT_INPUT(1, q)
FLOAT_INPUT(2, k)
FLOAT_INPUT(3, v)
layout(binding = 4) readonly buffer Mask { float mask[]; };
layout(binding = 5) readonly buffer Kept { int kept[]; };

shared vec4 weights[QUADS][THREADS];

uint start_of(uvec4 strides, uint batch, uint head, uint position) {
  return batch * strides.x + head * strides.y + position * strides.z + strides.w;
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
  uint keys = most_keys;
  if (has_kept != 0)
    keys = clamp(kept[first_kept + batch], -int(queries), int(keys) - int(queries)) + queries;

  uint query[ROWS], head[ROWS];
  vec4 sums[ROWS], peaks[QUADS], totals[QUADS];
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    uint row = min(first_row + r, rows - 1);
    query[r] = row / heads_per_key;
    head[r] = key_head * heads_per_key + row % heads_per_key;
    sums[r] = vec4(0);
    peaks[r / 4] = vec4(-LARGEST_FLOAT);
    totals[r / 4] = vec4(0);
  }
  int lead = causal != 0 ? int(keys) - int(queries) : int(keys);  // Query s sees keys up to s + lead.
  uint end = clamp(int(query[ROWS - 1]) + lead + 1, 0, int(keys));

  for (uint tile = part * THREADS; tile < end; tile += part_count * THREADS) {
    uint key = tile + thread;
    vec4 scores[QUADS];
    UNROLL for (uint i = 0; i < QUADS; ++i) scores[i] = vec4(0);
    if (key < end) {
      for (uint first = 0; first < depth; first += 4 * RUNS) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint d = first + 4 * u;
          vec4 run = k_run(start_of(k_layout, batch, key_head, key) + d, depth - d, 0.0);
          UNROLL for (uint r = 0; r < ROWS; ++r) {
            scores[r / 4][r % 4] +=
                dot(run, q_run(start_of(q_layout, batch, head[r], query[r]) + d, depth - d, 0.0));
          }
        }
      }
    }
    UNROLL for (uint r = 0; r < ROWS; ++r) {
      float score = scores[r / 4][r % 4] * scale;
      if (key >= end || int(key) > int(query[r]) + lead) {
        score = -INFINITY;
      } else if (has_mask != 0) {
        score += mask[start_of(mask_layout, batch, head[r], query[r]) + key * mask_key_stride];
      }
      scores[r / 4][r % 4] = score;
    }

    UNROLL for (uint i = 0; i < QUADS; ++i) {
      vec4 peak = max(peaks[i], largest_of_lanes(scores[i], 1, THREADS));
      vec4 shrink = decay(peaks[i] - peak);
      peaks[i] = peak;
      totals[i] *= shrink;
      UNROLL for (uint j = 0; j < 4; ++j) sums[4 * i + j] *= shrink[j];
      weights[i][thread] = decay(scores[i] - peak);
    }
    barrier();
    if (channel < value_depth) {
      const uint SLICES = THREADS / VALUE_LANES;
      for (uint first = thread / VALUE_LANES; first < min(THREADS, end - tile); first += RUNS * SLICES) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint t = first + u * SLICES;  // Past the end its weight is zero.
          vec4 run = v_run(start_of(v_layout, batch, key_head, min(tile + t, end - 1)) + channel,
                           value_depth - channel, 0.0);
          UNROLL for (uint i = 0; i < QUADS; ++i) {
            vec4 weight = weights[i][t];
            totals[i] += weight;
            UNROLL for (uint j = 0; j < 4; ++j) sums[4 * i + j] += weight[j] * run;
          }
        }
      }
    }
    barrier();
  }

  UNROLL for (uint r = 0; r < ROWS; ++r) {
    if (r % 4 == 0) totals[r / 4] = sum_of_lanes(totals[r / 4], VALUE_LANES, THREADS);
    vec4 sum = sum_of_lanes(sums[r], VALUE_LANES, THREADS);
    if (thread < VALUE_LANES && channel < value_depth && first_row + r < rows) {
      uint row = (batch * queries + query[r]) * key_heads * heads_per_key + head[r];
      float total = totals[r / 4][r % 4];
      if (SPLIT) {
        uint first = (row * parts + part) * (1 + ceil_div(value_depth, 4));
        if (channel == 0) output_vectors[first] = vec4(peaks[r / 4][r % 4], total, keys, 0);
        output_vectors[first + 1 + channel / 4] = sum;
      } else {
        store_run(row * value_depth + channel, value_depth - channel, weighted_mean(sum, total, keys > 0));
      }
    }
  }
}
