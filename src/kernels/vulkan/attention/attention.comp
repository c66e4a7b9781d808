// Attention for a few queries, as in a decoder's step. It keeps a running softmax, so that only one tile of
// scores exists at a time. A workgroup takes a few query rows that share a key head. For each tile of keys, a
// group of KEY_LANES threads first scores one key against those rows. Then each thread adds a share of the
// values to four output channels.
//
// With SPLIT, `parts` workgroups take the tiles in turn, and leave their results for
// attention_merge.comp. Those of a row and part are (peak, total, has_keys, 0), and then the sums.
#version 450
#include "common.glsl"
#include "math.glsl"

#include "lanes.glsl"
#include "operands.glsl"

const uint ROWS = 4 * QUADS;
const uint TILE = THREADS / KEY_LANES;
const float HIDDEN = -1.0;  // In place of a weight.

shared vec4 weights[QUADS][TILE];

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
  read_span(batch);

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
  uint begin = window_begin(query[0]), end = window_end(query[ROWS - 1]);
  if (int(query[0]) >= real_queries) end = 0;
  // A scale that shrinks comes first, so that a product overflows only if its score does.
  float key_scale = abs(scale) <= 1.0 ? scale : 1.0, score_scale = abs(scale) <= 1.0 ? 1.0 : scale;

  for (uint tile = begin + part * TILE; tile < end; tile += part_count * TILE) {
    uint key = tile + thread / KEY_LANES;
    vec4 scores[QUADS];
    UNROLL for (uint i = 0; i < QUADS; ++i) scores[i] = vec4(0);
    if (key < end) {
      for (uint first = 0; first < depth; first += 4 * RUNS * KEY_LANES) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint d = first + 4 * (u * KEY_LANES + thread % KEY_LANES);
          vec4 run = k_run(start_of(k_layout, batch, key_head, key) + d, depth - d, 0.0) * key_scale;
          UNROLL for (uint r = 0; r < ROWS; ++r) {
            scores[r / 4][r % 4] +=
                dot(run, q_run(start_of(q_layout, batch, head[r], query[r]) + d, depth - d, 0.0));
          }
        }
      }
    }
    UNROLL for (uint i = 0; i < QUADS; ++i) scores[i] = sum_of_lanes(scores[i], 1, KEY_LANES);
    bvec4 seen[QUADS];
    UNROLL for (uint r = 0; r < ROWS; ++r) {
      float score = scores[r / 4][r % 4] * score_scale;
      bool counts = key < end && is_in_window(query[r], key);
      if (counts) counts = finish_score(score, batch, head[r], query[r], key);
      if (counts && spoils(score)) spoilt[r / 4][r % 4] = 1.0;
      seen[r / 4][r % 4] = counts;
      scores[r / 4][r % 4] = counts && !spoils(score) ? score : -INFINITY;
    }

    UNROLL for (uint i = 0; i < QUADS; ++i) {
      vec4 peak = max(peaks[i], largest_of_lanes(scores[i], KEY_LANES, THREADS));
      vec4 shrink = decay(peaks[i] - peak);
      peaks[i] = peak;
      totals[i] *= shrink;
      UNROLL for (uint j = 0; j < 4; ++j) sums[4 * i + j] *= shrink[j];
      if (thread % KEY_LANES == 0)
        weights[i][thread / KEY_LANES] = mix(vec4(HIDDEN), decay(scores[i] - peak), seen[i]);
    }
    barrier();
    if (channel < value_depth) {
      const uint SLICES = THREADS / VALUE_LANES;
      for (uint first = thread / VALUE_LANES; first < min(TILE, end - tile); first += RUNS * SLICES) {
        UNROLL for (uint u = 0; u < RUNS; ++u) {
          uint t = first + u * SLICES;  // Past the end it is hidden.
          vec4 run = v_run(start_of(v_layout, batch, key_head, min(tile + t, end - 1)) + channel,
                           value_depth - channel, 0.0);
          bool is_plain = all(finite_lanes(run));  // Else a weight of zero would not stop it.
          UNROLL for (uint i = 0; i < QUADS; ++i) {
            vec4 marked = t < TILE ? weights[i][t] : vec4(HIDDEN), weight = max(marked, 0.0);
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
