// Flash attention whose queries, scores and sums never leave the registers; see flash.glsl and
// fragments.glsl.
//
// A subgroup has 16 rows, which are the left lines of both products. Keys and values pass through shared
// memory. Within 16 keys, the right lines are so ordered that a
// thread gets the scores of four neighbours, which are then its part of the second product's depth.
#version 450
#include "common.glsl"
#include "math.glsl"
// Needs those above.
#include "flash.glsl"
#include "fragments.glsl"
#include "octets.glsl"

const uint DEPTH_OCTETS = PADDED_DEPTH / 8, VALUE_OCTETS = TILE_CHANNELS / 8;
// In slots of 16 bytes. They are chosen so that eight neighbouring threads use different banks.
const uint KEY_PITCH = DEPTH_OCTETS | 4, PAIR_PITCH = VALUE_OCTETS + 1, QUAD_PITCH = 4 * PAIR_PITCH + 2;
const uint KEY_UNITS = BLOCK_KEYS * DEPTH_OCTETS, VALUE_UNITS = BLOCK_KEYS / 4 * VALUE_OCTETS;
const uint KEY_LOADS = (KEY_UNITS + THREADS - 1) / THREADS;
const uint VALUE_LOADS = (VALUE_UNITS + THREADS - 1) / THREADS;

shared uvec4 key_tile[BLOCK_KEYS * KEY_PITCH];
// A slot has four keys of two channels. They lie as [quad of keys, pair within an octet, octet].
shared uvec4 value_tile[BLOCK_KEYS / 4 * QUAD_PITCH];

uvec4 query_words[PADDED_DEPTH / 16], fetched_keys[KEY_LOADS], fetched_values[VALUE_LOADS][4];
uvec4 weight_words[BLOCK_KEYS / 16];
vec4 scores[2][BLOCK_KEYS / 16];
vec2 peaks, totals;  // Of the thread's two rows. The totals are of its own keys.
SumFragment sums[VALUE_OCTETS];

uint query_of(uint row) { return first_query + 16 * gl_SubgroupID + 8 * row + lane_down(); }
uint unit_of(uint load) { return load * THREADS + thread_index(); }
int count_from(uint first, uint end) {
  return !IS_PADDED && OCTETS && KV_TYPE != DType_I8 ? 8 : int(end - first);
}

void load_queries() {
  UNROLL for (uint d = 0; d < PADDED_DEPTH / 32; ++d) {
    uvec4 rows[2];
    uint first = 32 * d + 8 * lane_across();
    UNROLL for (uint r = 0; r < 2; ++r) rows[r] =
        q_octet(q_start + min(query_of(r), queries - 1) * q_layout.z + first, count_from(first, depth));
    query_words[2 * d] = interleave(rows[0].xy, rows[1].xy);
    query_words[2 * d + 1] = interleave(rows[0].zw, rows[1].zw);
  }
}

void fetch_keys(uint block) {
  UNROLL for (uint i = 0; i < KEY_LOADS; ++i) {
    uint key = min(block + unit_of(i) / DEPTH_OCTETS, keys - 1), first = unit_of(i) % DEPTH_OCTETS * 8;
    fetched_keys[i] = k_octet(k_start + key * k_layout.z + first, count_from(first, depth));
  }
}

void put_keys() {
  UNROLL for (uint i = 0; i < KEY_LOADS; ++i) {
    if (KEY_UNITS % THREADS == 0 || unit_of(i) < KEY_UNITS)
      key_tile[unit_of(i) / DEPTH_OCTETS * KEY_PITCH + unit_of(i) % DEPTH_OCTETS] = fetched_keys[i];
  }
}

bool has_values(uint load) { return VALUE_UNITS % THREADS == 0 || unit_of(load) < VALUE_UNITS; }

// Past the end, the last value stands in. It is seen anyway, and its weights there are zero.
void fetch_values(uint block) {
  UNROLL for (uint i = 0; i < VALUE_LOADS; ++i) {
    uint key = block + unit_of(i) / VALUE_OCTETS * 4, first = first_channel + unit_of(i) % VALUE_OCTETS * 8;
    if (!has_values(i)) continue;
    UNROLL for (uint k = 0; k < 4; ++k) fetched_values[i][k] =
        v_octet(v_start + min(key + k, end_key - 1) * v_layout.z + first, count_from(first, value_depth));
  }
}

void put_values() {
  UNROLL for (uint i = 0; i < VALUE_LOADS; ++i) {
    if (!has_values(i)) continue;
    UNROLL for (uint pair = 0; pair < 4; ++pair) {
      uvec2 even = uvec2(fetched_values[i][0][pair], fetched_values[i][2][pair]);
      uvec2 odd = uvec2(fetched_values[i][1][pair], fetched_values[i][3][pair]);
      value_tile[unit_of(i) / VALUE_OCTETS * QUAD_PITCH + pair * PAIR_PITCH + unit_of(i) % VALUE_OCTETS] =
          uvec4(even & 0xFFFF | odd << 16, even >> 16 | odd & 0xFFFF0000u);
    }
  }
}

void multiply_keys() {
  uint start = (lane_down() / 2 * 4 + lane_down() % 2) * KEY_PITCH + lane_across();
  UNROLL for (uint j = 0; j < BLOCK_KEYS / 16; ++j) {
    SumFragment products[2] = {SumFragment(0), SumFragment(0)};
    UNROLL for (uint d = 0; d < PADDED_DEPTH / 32; ++d) {
      UNROLL for (uint h = 0; h < 2; ++h) {
        uvec4 words = key_tile[start + (16 * j + 2 * h) * KEY_PITCH + 4 * d];
        UNROLL for (uint k = 0; k < 2; ++k) {
          products[h] = coopMatMulAdd(left_fragment(query_words[2 * d + k]),
                                      right_fragment(k == 0 ? words.xy : words.zw), products[h]);
        }
      }
    }
    UNROLL for (uint r = 0; r < 2; ++r) scores[r][j] =
        vec4(sums_of_left(products[0], r), sums_of_left(products[1], r));
  }
}

void finish_scores(uint block) {
  UNROLL for (uint r = 0; r < 2; ++r) {
    UNROLL for (uint i = 0; i < BLOCK_KEYS / 4; ++i) scores[r][i / 4][i % 4] =
        score_of(scores[r][i / 4][i % 4], query_of(r), block + i / 4 * 16 + 4 * lane_across() + i % 4);
  }
}

void take_softmax() {
  vec2 peak = peaks;
  UNROLL for (uint j = 0; j < BLOCK_KEYS / 16; ++j) {
    UNROLL for (uint r = 0; r < 2; ++r) {
      vec2 larger = max(scores[r][j].xy, scores[r][j].zw);
      peak[r] = max(peak[r], max(larger.x, larger.y));
    }
  }
  peak = max(peak, subgroupShuffleXor(peak, 1));
  peak = max(peak, subgroupShuffleXor(peak, 2));
  vec2 shrink = exp2((peaks - peak) * exponent_factor());
  peaks = peak;
  totals *= shrink;
  UNROLL for (uint j = 0; j < BLOCK_KEYS / 16; ++j) {
    uvec2 halves[2];
    UNROLL for (uint r = 0; r < 2; ++r) {
      vec4 weights = exp2((scores[r][j] - peak[r]) * exponent_factor());
      totals[r] += (weights.x + weights.y) + (weights.z + weights.w);
      halves[r] = narrow_four(HALF_TYPE, weights);
    }
    weight_words[j] = interleave(halves[0], halves[1]);
  }
  UNROLL for (uint c = 0; c < VALUE_OCTETS; ++c) {
    UNROLL for (uint i = 0; i < 4; ++i) sums[c][i] *= shrink[i / 2];
  }
}

// Of 16 channels, one fragment has the even ones and the next the odd.
void mix_values() {
  uint start = lane_across() * QUAD_PITCH + lane_down() % 4 * PAIR_PITCH + lane_down() / 4;
  UNROLL for (uint j = 0; j < BLOCK_KEYS / 16; ++j) {
    UNROLL for (uint c = 0; c < VALUE_OCTETS; c += 2) {
      uvec4 words = value_tile[start + 4 * j * QUAD_PITCH + c];
      LeftFragment weights = left_fragment(weight_words[j]);
      sums[c] = coopMatMulAdd(weights, right_fragment(words.xy), sums[c]);
      sums[c + 1] = coopMatMulAdd(weights, right_fragment(words.zw), sums[c + 1]);
    }
  }
}

uint next_seen(uint block) {
  while (HIDES && HAS_GRIDS && block < end_key && is_hidden_block(block)) block += BLOCK_KEYS;
  return block;
}

void main() {
  if (!find_tile()) return;
  uint block = next_seen(first_key);
  if (block < end_key) fetch_keys(block);
  load_queries();
  peaks = starting_softmax().xx, totals = lane_across() == 0 ? starting_softmax().yy : vec2(0);
  UNROLL for (uint c = 0; c < VALUE_OCTETS; ++c) sums[c] = SumFragment(0);

  ROLLED while (block < end_key) {
    put_keys();
    barrier();
    multiply_keys();
    fetch_values(block);
    if (!is_plain_block(block)) finish_scores(block);
    take_softmax();
    put_values();
    block = next_seen(block + BLOCK_KEYS);
    barrier();
    fetch_keys(block);
    mix_values();
  }

  totals += subgroupShuffleXor(totals, 1);
  totals += subgroupShuffleXor(totals, 2);
  UNROLL for (uint r = 0; r < 2; ++r) {
    float inverse = inverse_total(query_of(r), totals[r]);
    UNROLL for (uint c = 0; c < VALUE_OCTETS; c += 2) {
      store_results(query_of(r), first_channel + 8 * c + 4 * lane_across(),
                    vec4(sums_of_left(sums[c], r), sums_of_left(sums[c + 1], r)).xzyw * inverse);
    }
  }
  redo_if_spoilt();
}
