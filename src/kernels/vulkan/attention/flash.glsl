// What the flash-attention shaders share.
//
// A workgroup takes a *tile* of TILE_ROWS queries of one head, and TILE_CHANNELS of their outputs. It walks
// the keys a *block* at a time. For each row it keeps the *peak* of the scores so far, the *total* of
// exp(score - peak), and the *sums* of the values under those weights; when a block raises the peak, the
// total and the sums *shrink* to match. So the matrix of scores never exists.
//
// Blocks outside the tile's windows are never visited, and those that a mask hides are skipped. The loop
// takes no care of what is not finite: that shows in the results, and the tile is then done again, slowly.
#include "operands.glsl"

const float LOG2_E = 1.44269504;
const bool HAS_GRIDS = BIAS_KEY_STRIDE >= 0 || MASK_KEY_STRIDE >= 0;

uint batch, head, key_head, first_query, first_channel;
uint first_key, end_key;
uint q_start, k_start, v_start;  // Of the head's first row.

shared bool is_spoilt;
shared uint last_seen_block;

// Returns false for a surplus workgroup. The last tiles come first, since causal attention gives them most
// keys.
bool find_tile() {
  uint heads = key_heads * heads_per_key, channel_tiles = ceil_div(value_depth, TILE_CHANNELS);
  uint id = group_index(), row_tiles = ceil_div(queries, TILE_ROWS);
  first_channel = id % channel_tiles * TILE_CHANNELS, id /= channel_tiles;
  head = id % heads, id /= heads;
  key_head = head / heads_per_key;
  batch = id / row_tiles;
  first_query = (row_tiles - 1 - id % row_tiles) * TILE_ROWS;
  if (batch >= batches) return false;
  read_span(batch);
  first_key = window_begin(first_query) / BLOCK_KEYS * BLOCK_KEYS;
  end_key = int(first_query) < real_queries ? window_end(min(first_query + TILE_ROWS, queries) - 1) : 0;
  q_start = start_of(q_layout, batch, head, 0);
  k_start = start_of(k_layout, batch, key_head, 0);
  v_start = start_of(v_layout, batch, key_head, 0);
  if (thread_index() == 0) is_spoilt = false, last_seen_block = ~0u;
  barrier();
  return true;
}

// Scores that only need scaling are kept as they are, and the scale joins the exponent's factor.
bool keeps_products() {
  return BIAS_KEY_STRIDE < 0 && SOFTCAP == 0.0 && !HAS_SINKS && (HIDES || !HAS_GRIDS) && scale > 0.0;
}
float exponent_factor() { return keeps_products() ? scale * LOG2_E : LOG2_E; }

// Whether every product in the block is a score as it is.
bool is_plain_block(uint block) {
  return keeps_products() && !HAS_GRIDS && block >= window_begin(first_query + TILE_ROWS - 1) &&
         block + BLOCK_KEYS <= window_end(first_query) && (!HAS_SPANS || real_queries == int(queries));
}

// Minus infinity for a hidden key.
float score_of(float product, uint query, uint key) {
  float score = keeps_products() ? product : product * scale;
  bool counts = is_in_window(query, key);
  if (HAS_GRIDS || SOFTCAP > 0.0)
    counts = finish_score(score, batch, head, min(query, queries - 1), min(key, most_keys - 1)) && counts;
  return counts ? score : -INFINITY;
}

// All threads call it together, with a barrier of their own before the next call if it answers false.
bool is_hidden_block(uint block) {
  if (!HIDES || !HAS_GRIDS) return false;
  bool varies = (BIAS_KEY_STRIDE >= 0 && bias_layout.z != 0) || (MASK_KEY_STRIDE >= 0 && mask_layout.z != 0);
  for (uint i = thread_index(); i < (varies ? TILE_ROWS : 1) * BLOCK_KEYS; i += THREADS) {
    float score = 0.0;
    if (finish_score(score, batch, head, min(first_query + i / BLOCK_KEYS, queries - 1),
                     min(block + i % BLOCK_KEYS, most_keys - 1))) {
      atomicExchange(last_seen_block, block);
      break;
    }
  }
  barrier();
  bool is_hidden = last_seen_block != block;
  barrier();
  return is_hidden;
}

// A row's peak and total before any key.
vec2 starting_softmax() {
  float sink = HAS_SINKS ? sinks[first_sink + head] : -INFINITY;
  return is_finite(sink) ? vec2(sink, 1) : vec2(-LARGEST_FLOAT, spoils(sink) ? NAN : 0.0);
}

// What a row's sums are multiplied by, which is also right for a row that sees no key.
float inverse_total(uint query, float total) {
  if (!is_finite(total)) return NAN;
  bool has_keys = keys > 0 && int(query) < real_queries;
  return total > 0.0 ? 1.0 / total : UNDEFINED == UndefinedSoftmax_Nan && has_keys ? NAN : 0.0;
}

uint output_start(uint query) {
  uint heads = key_heads * heads_per_key;
  return (HEADS_FIRST ? (batch * heads + head) * queries + query : (batch * queries + query) * heads + head) *
         value_depth;
}

void store_results(uint query, uint channel, vec4 results) {
  if (query >= queries || channel >= value_depth) return;
  if (!all(finite_lanes(results))) is_spoilt = true;
  store_run(output_start(query) + channel, value_depth - channel, results);
}

const uint CAREFUL_RUNS = 4;

// As attention.comp would have it.
void redo_carefully(uint query, uint channel) {
  vec2 softmax = starting_softmax();
  vec4 sums[CAREFUL_RUNS];
  UNROLL for (uint i = 0; i < CAREFUL_RUNS; ++i) sums[i] = vec4(0);
  float key_scale = abs(scale) <= 1.0 ? scale : 1.0, score_scale = abs(scale) <= 1.0 ? 1.0 : scale;
  ROLLED for (uint key = window_begin(query); key < window_end(query) && int(query) < real_queries; ++key) {
    float score = 0.0;
    ROLLED for (uint d = 0; d < depth; d += 4) {
      score += dot(k_run(k_start + key * k_layout.z + d, depth - d, 0.0) * key_scale,
                   q_run(q_start + query * q_layout.z + d, depth - d, 0.0));
    }
    score *= score_scale;
    if (!finish_score(score, batch, head, query, key)) continue;
    if (spoils(score)) softmax.y = NAN, score = -INFINITY;
    float peak = max(softmax.x, score), shrink = decay(softmax.x - peak), weight = decay(score - peak);
    softmax = vec2(peak, softmax.y * shrink + weight);
    UNROLL for (uint i = 0; i < CAREFUL_RUNS; ++i) {
      uint at = min(channel + 4 * i, (value_depth - 1) & ~3u);
      sums[i] = sums[i] * shrink + weight * v_run(v_start + key * v_layout.z + at, value_depth - at, 0.0);
    }
  }
  UNROLL for (uint i = 0; i < CAREFUL_RUNS; ++i) {
    uint at = channel + 4 * i;
    if (at < min(value_depth, first_channel + TILE_CHANNELS))
      store_run(output_start(query) + at, value_depth - at,
                weighted_mean(sums[i], softmax.y, keys > 0 && int(query) < real_queries));
  }
}

// All threads call it when they have stored their results.
void redo_if_spoilt() {
  memoryBarrierBuffer();
  barrier();
  if (!is_spoilt) return;
  const uint PARTS = (TILE_CHANNELS + 4 * CAREFUL_RUNS - 1) / (4 * CAREFUL_RUNS);
  ROLLED for (uint i = thread_index(); i < TILE_ROWS * PARTS; i += THREADS) {
    uint query = first_query + i / PARTS, channel = first_channel + i % PARTS * 4 * CAREFUL_RUNS;
    if (query < queries && channel < value_depth) redo_carefully(query, channel);
  }
}
