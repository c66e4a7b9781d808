// Flash attention on the standard's cooperative matrices; see flash.glsl.
//
// Each subgroup has FRAGMENT_M rows of the tile. Which thread holds which element of a matrix is not known,
// so scores pass through shared memory, where LANES threads take the softmax of each row.
#version 450
#include "common.glsl"
#include "math.glsl"
// Needs those above.
#include "flash.glsl"
#include "octets.glsl"

#define LeftFragment coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define RightFragment coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define SumFragment coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

const uint LANES = SUBGROUP_SIZE / FRAGMENT_M;
const uint LANE_OCTETS = BLOCK_KEYS / 8 / LANES;
const uint KEY_FRAGMENTS = BLOCK_KEYS / FRAGMENT_N, VALUE_FRAGMENTS = TILE_CHANNELS / FRAGMENT_N;
// In slots of 16 bytes. Each is odd, against bank conflicts.
const uint DEPTH_PITCH = PADDED_DEPTH / 8 | 1, VALUE_PITCH = TILE_CHANNELS / 8 | 1;
const uint SCORE_PITCH = BLOCK_KEYS / 4 | 1, WEIGHT_PITCH = BLOCK_KEYS / 8 | 1;

shared uvec4 query_tile[TILE_ROWS * DEPTH_PITCH];
shared uvec4
    block_tile[BLOCK_KEYS * (DEPTH_PITCH > VALUE_PITCH ? DEPTH_PITCH : VALUE_PITCH)];  // Keys, then values.
shared vec4 score_tile[TILE_ROWS * SCORE_PITCH];  // Scores, then how each row shrinks; at the end, sums.
shared uvec4 weight_tile[TILE_ROWS * WEIGHT_PITCH];

#define FOR_EACH_OCTET(line, octet, lines, width)                                        \
  UNROLL for (uint n = 0; n < (lines * width / 8 + THREADS - 1) / THREADS;               \
              ++n) for (uint at = n * THREADS + thread_index(), line = at / (width / 8), \
                        octet = at % (width / 8), once = 0;                              \
                        once == 0 && at < lines * width / 8; ++once)

uint first_row, row, lane;

void multiply_keys() {
  SumFragment scores[KEY_FRAGMENTS];
  UNROLL for (uint j = 0; j < KEY_FRAGMENTS; ++j) scores[j] = SumFragment(0);
  UNROLL for (uint d = 0; d < PADDED_DEPTH; d += FRAGMENT_K) {
    LeftFragment a;
    coopMatLoad(a, query_tile, first_row * DEPTH_PITCH + d / 8, DEPTH_PITCH, ROW_MAJOR);
    UNROLL for (uint j = 0; j < KEY_FRAGMENTS; ++j) {
      RightFragment b;
      coopMatLoad(b, block_tile, j * FRAGMENT_N * DEPTH_PITCH + d / 8, DEPTH_PITCH,
                  gl_CooperativeMatrixLayoutColumnMajor);
      scores[j] = coopMatMulAdd(a, b, scores[j]);
    }
  }
  UNROLL for (uint j = 0; j < KEY_FRAGMENTS; ++j) coopMatStore(
      scores[j], score_tile, first_row * SCORE_PITCH + j * FRAGMENT_N / 4, SCORE_PITCH, ROW_MAJOR);
}

// Leaves the weights in their tile, and the row's shrinking where its scores were. The total is the lane's
// own.
void take_softmax(uint block, inout float peak, inout float total) {
  vec4 scores[2 * LANE_OCTETS];
  UNROLL for (uint i = 0; i < 2 * LANE_OCTETS; ++i) scores[i] =
      score_tile[row * SCORE_PITCH + 2 * LANE_OCTETS * lane + i];
  if (!is_plain_block(block)) {
    UNROLL for (uint i = 0; i < 8 * LANE_OCTETS; ++i) scores[i / 4][i % 4] =
        score_of(scores[i / 4][i % 4], first_query + row, block + 8 * LANE_OCTETS * lane + i);
  }
  float old_peak = peak;
  UNROLL for (uint i = 0; i < 8 * LANE_OCTETS; ++i) peak = max(peak, scores[i / 4][i % 4]);
  UNROLL for (uint bit = FRAGMENT_M; bit < SUBGROUP_SIZE; bit *= 2) peak =
      max(peak, subgroupShuffleXor(peak, bit));
  float shrink = exp2((old_peak - peak) * exponent_factor());
  total *= shrink;
  UNROLL for (uint i = 0; i < LANE_OCTETS; ++i) {
    vec4 low = exp2((scores[2 * i] - peak) * exponent_factor()),
         high = exp2((scores[2 * i + 1] - peak) * exponent_factor());
    total += dot(low + high, vec4(1));
    weight_tile[row * WEIGHT_PITCH + LANE_OCTETS * lane + i] =
        uvec4(narrow_four(HALF_TYPE, low), narrow_four(HALF_TYPE, high));
  }
  subgroupBarrier();
  for (uint i = lane; i < FRAGMENT_N / 4; i += LANES) score_tile[row * SCORE_PITCH + i] = vec4(shrink);
}

SumFragment sums[VALUE_FRAGMENTS];

void mix_values() {
  SumFragment shrinks;
  coopMatLoad(shrinks, score_tile, first_row * SCORE_PITCH, SCORE_PITCH, ROW_MAJOR);
  UNROLL for (uint j = 0; j < VALUE_FRAGMENTS; ++j) sums[j] = sums[j] * shrinks;
  UNROLL for (uint key = 0; key < BLOCK_KEYS; key += FRAGMENT_K) {
    LeftFragment a;
    coopMatLoad(a, weight_tile, first_row * WEIGHT_PITCH + key / 8, WEIGHT_PITCH, ROW_MAJOR);
    UNROLL for (uint j = 0; j < VALUE_FRAGMENTS; ++j) {
      RightFragment b;
      coopMatLoad(b, block_tile, key * VALUE_PITCH + j * FRAGMENT_N / 8, VALUE_PITCH, ROW_MAJOR);
      sums[j] = coopMatMulAdd(a, b, sums[j]);
    }
  }
}

void main() {
  if (!find_tile()) return;
  first_row = gl_SubgroupID * FRAGMENT_M;
  row = first_row + gl_SubgroupInvocationID % FRAGMENT_M, lane = gl_SubgroupInvocationID / FRAGMENT_M;
  FOR_EACH_OCTET(line, octet, TILE_ROWS, PADDED_DEPTH) {
    query_tile[line * DEPTH_PITCH + octet] = q_octet(
        q_start + min(first_query + line, queries - 1) * q_layout.z + 8 * octet, int(depth - 8 * octet));
  }
  float peak = starting_softmax().x, total = lane == 0 ? starting_softmax().y : 0.0;
  UNROLL for (uint j = 0; j < VALUE_FRAGMENTS; ++j) sums[j] = SumFragment(0);

  ROLLED for (uint block = first_key; block < end_key; block += BLOCK_KEYS) {
    if (is_hidden_block(block)) continue;
    FOR_EACH_OCTET(line, octet, BLOCK_KEYS, PADDED_DEPTH) {
      block_tile[line * DEPTH_PITCH + octet] =
          k_octet(k_start + min(block + line, keys - 1) * k_layout.z + 8 * octet, int(depth - 8 * octet));
    }
    barrier();
    multiply_keys();
    barrier();
    FOR_EACH_OCTET(line, octet, BLOCK_KEYS, TILE_CHANNELS) {
      uint channel = first_channel + 8 * octet;
      block_tile[line * VALUE_PITCH + octet] =
          v_octet(v_start + (block + line) * v_layout.z + channel,
                  block + line < end_key ? int(value_depth - channel) : 0);
    }
    take_softmax(block, peak, total);
    barrier();
    mix_values();
    barrier();
  }

  UNROLL for (uint bit = FRAGMENT_M; bit < SUBGROUP_SIZE; bit *= 2) total += subgroupShuffleXor(total, bit);
  float inverse = inverse_total(first_query + row, total);
  UNROLL for (uint first = 0; first < VALUE_FRAGMENTS; first += KEY_FRAGMENTS) {
    barrier();
    UNROLL for (uint j = 0; j < KEY_FRAGMENTS; ++j) {
      if (first + j < VALUE_FRAGMENTS)
        coopMatStore(sums[first + j], score_tile, first_row * SCORE_PITCH + j * FRAGMENT_N / 4, SCORE_PITCH,
                     ROW_MAJOR);
    }
    barrier();
    ROLLED for (uint i = lane; i < min(BLOCK_KEYS, TILE_CHANNELS - first * FRAGMENT_N) / 4; i += LANES)
        store_results(first_query + row, first_channel + first * FRAGMENT_N + 4 * i,
                      score_tile[row * SCORE_PITCH + i] * inverse);
  }
  redo_if_spoilt();
}
