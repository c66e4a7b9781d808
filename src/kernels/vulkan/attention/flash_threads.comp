// Flash attention in float32, for GPUs without matrix units and for exact results; see flash.glsl.
//
// The threads form 8 lines of 16. A line has every eighth row of the tile. Of those rows, a thread has every
// sixteenth key of a block, and then every sixteenth run of four output channels.
#version 450
#include "common.glsl"
#include "math.glsl"
// These need those.
#include "flash.glsl"
#include "lanes.glsl"

const uint ROWS = TILE_ROWS / 8;
const uint VALUE_RUNS = TILE_CHANNELS / 64;
const uint DEPTH_RUNS = 8;  // Of the queries and keys, in shared memory at a time.
const uint DEPTH_PITCH = DEPTH_RUNS + 1;
const uint WEIGHT_PITCH = 17;
const uint VALUES = TILE_ROWS * WEIGHT_PITCH;  // Where 16 keys' values lie, after the weights.
const uint SCORING_SLOTS = (TILE_ROWS + 64) * DEPTH_PITCH, MIXING_SLOTS = VALUES + 16 * 16 * VALUE_RUNS;

shared vec4 slots[SCORING_SLOTS > MIXING_SLOTS ? SCORING_SLOTS : MIXING_SLOTS];

uint across, down;
vec4 scores[ROWS], sums[ROWS][VALUE_RUNS];

vec4 fetched_lines[(TILE_ROWS + 64) / 16], fetched_values[2 * VALUE_RUNS];

void fetch_lines(uint block, uint first) {
  uint d = first + thread_index() % DEPTH_RUNS * 4;
  UNROLL for (uint i = 0; i < (TILE_ROWS + 64) / 16; ++i) fetched_lines[i] = vec4(0);
  if (d >= depth) return;
  UNROLL for (uint i = 0; i < (TILE_ROWS + 64) / 16; ++i) {
    uint line = i * 16 + thread_index() / DEPTH_RUNS;
    fetched_lines[i] =
        i < TILE_ROWS / 16
            ? q_run(q_start + min(first_query + line, queries - 1) * q_layout.z + d, depth - d, 0.0)
            : k_run(k_start + min(block + line - TILE_ROWS, keys - 1) * k_layout.z + d, depth - d, 0.0);
  }
}

// Past the end, the last value stands in. It is seen anyway, and its weights there are zero.
void fetch_values(uint block, uint first) {
  UNROLL for (uint i = 0; i < 2 * VALUE_RUNS; ++i) {
    uint slot = i * 128 + thread_index(), line = slot / (16 * VALUE_RUNS);
    uint key = min(block + first + line / 4 + line % 4 * 16, end_key - 1);
    uint channel = min(first_channel + slot % (16 * VALUE_RUNS) * 4, (value_depth - 1) & ~3u);
    fetched_values[i] = v_run(v_start + key * v_layout.z + channel, value_depth - channel, 0.0);
  }
}

void multiply_run(uint run) {
  mat4 key_runs;
  UNROLL for (uint j = 0; j < 4; ++j) key_runs[j] = slots[(TILE_ROWS + 16 * j + across) * DEPTH_PITCH + run];
  UNROLL for (uint i = 0; i < ROWS; ++i) {
    vec4 query_run = slots[(8 * i + down) * DEPTH_PITCH + run];
    UNROLL for (uint j = 0; j < 16; ++j) scores[i][j % 4] =
        fma(query_run[j / 4], key_runs[j % 4][j / 4], scores[i][j % 4]);
  }
}

void multiply_keys(uint block) {
  UNROLL for (uint i = 0; i < ROWS; ++i) scores[i] = vec4(0);
  ROLLED for (uint first = 0; first < depth; first += 4 * DEPTH_RUNS) {
    if (!UNROLLS) fetch_lines(block, first);
    barrier();
    UNROLL for (uint i = 0; i < (TILE_ROWS + 64) / 16; ++i)
        slots[(i * 16 + thread_index() / DEPTH_RUNS) * DEPTH_PITCH + thread_index() % DEPTH_RUNS] =
            fetched_lines[i];
    barrier();
    bool is_last = first + 4 * DEPTH_RUNS >= depth;
    if (UNROLLS) fetch_lines(is_last ? block + 64 : block, is_last ? 0 : first + 4 * DEPTH_RUNS);
    const uint AT_ONCE = UNROLLS ? DEPTH_RUNS : 1;
    ROLLED for (uint run = 0; run < min(DEPTH_RUNS, ceil_div(depth - first, 4)); run += AT_ONCE) {
      UNROLL for (uint i = 0; i < AT_ONCE; ++i) multiply_run(run + i);
    }
  }
}

void mix_four(uint first, uint n) {
  vec4 weights[ROWS];
  UNROLL for (uint i = 0; i < ROWS; ++i) weights[i] = slots[(8 * i + down) * WEIGHT_PITCH + first + n];
  UNROLL for (uint j = 0; j < 4 * VALUE_RUNS; ++j) {
    vec4 values = slots[VALUES + (4 * n * VALUE_RUNS + j) * 16 + across];
    UNROLL for (uint i = 0; i < ROWS; ++i) sums[i][j % VALUE_RUNS] =
        fma(values, vec4(weights[i][j / VALUE_RUNS]), sums[i][j % VALUE_RUNS]);
  }
}

// The scores have become weights. Thread n's four are those of keys n, n + 16, n + 32 and n + 48.
void mix_values(uint block) {
  barrier();
  UNROLL for (uint i = 0; i < ROWS; ++i) slots[(8 * i + down) * WEIGHT_PITCH + across] = scores[i];
  ROLLED for (uint first = 0; first < 16; first += 4) {
    if (!UNROLLS) fetch_values(block, first);
    if (first > 0) barrier();
    UNROLL for (uint i = 0; i < 2 * VALUE_RUNS; ++i) slots[VALUES + i * 128 + thread_index()] =
        fetched_values[i];
    barrier();
    if (UNROLLS && first < 12) fetch_values(block, first + 4);
    const uint AT_ONCE = UNROLLS ? 4 : 1;
    ROLLED for (uint n = 0; n < 4; n += AT_ONCE) {
      UNROLL for (uint i = 0; i < AT_ONCE; ++i) mix_four(first, n + i);
    }
  }
}

void main() {
  if (!find_tile()) return;
  // Two lines alternate, for the reason that gemm_threads.glsl gives.
  across = thread_index() / 2 % 16, down = thread_index() / 32 * 2 + thread_index() % 2;
  vec2 start = starting_softmax();
  vec4 peaks[ROWS / 4], totals[ROWS / 4];
  UNROLL for (uint i = 0; i < ROWS; ++i) {
    peaks[i / 4] = start.xxxx, totals[i / 4] = across == 0 ? start.yyyy : vec4(0);
    UNROLL for (uint j = 0; j < VALUE_RUNS; ++j) sums[i][j] = vec4(0);
  }

  if (UNROLLS && first_key < end_key) fetch_lines(first_key, 0);
  ROLLED for (uint block = first_key; block < end_key; block += 64) {
    if (is_hidden_block(block)) {
      if (UNROLLS) fetch_lines(block + 64, 0);
      continue;
    }
    multiply_keys(block);
    if (UNROLLS) fetch_values(block, 0);
    if (!is_plain_block(block)) {
      UNROLL for (uint i = 0; i < 4 * ROWS; ++i) scores[i / 4][i % 4] =
          score_of(scores[i / 4][i % 4], first_query + i / 4 * 8 + down, block + i % 4 * 16 + across);
    }
    UNROLL for (uint quad = 0; quad < ROWS / 4; ++quad) {
      mat4 by_key =
          transpose(mat4(scores[4 * quad], scores[4 * quad + 1], scores[4 * quad + 2], scores[4 * quad + 3]));
      vec4 peak = max(peaks[quad],
                      largest_of_lanes(max(max(by_key[0], by_key[1]), max(by_key[2], by_key[3])), 2, 32));
      vec4 shrink = exp2((peaks[quad] - peak) * exponent_factor());
      peaks[quad] = peak;
      UNROLL for (uint r = 0; r < 4; ++r) {
        uint i = 4 * quad + r;
        scores[i] = exp2((scores[i] - peak[r]) * exponent_factor());
        totals[quad][r] = totals[quad][r] * shrink[r] + sum_of(scores[i]);
        UNROLL for (uint j = 0; j < VALUE_RUNS; ++j) sums[i][j] *= shrink[r];
      }
    }
    mix_values(block);
  }

  UNROLL for (uint i = 0; i < ROWS; ++i) {
    if (i % 4 == 0) totals[i / 4] = sum_of_lanes(totals[i / 4], 2, 32);
    uint query = first_query + 8 * i + down;
    UNROLL for (uint j = 0; j < VALUE_RUNS; ++j)
        store_results(query, first_channel + (16 * j + across) * 4,
                      sums[i][j] * inverse_total(query, totals[i / 4][i % 4]));
  }
  redo_if_spoilt();
}
