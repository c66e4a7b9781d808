// Flash attention on NVIDIA's cooperative matrices of workgroup scope, where scores stay in registers; see
// flash.glsl. The operands are 16-bit, in aligned runs of eight. A row's peak and total fill its row of a
// matrix.
#version 450
#include "common.glsl"
#include "math.glsl"
// Needs those above.
#include "flash.glsl"

layout(binding = 0) writeonly buffer OutputHalves { Half output_halves[]; };
layout(binding = 1) readonly buffer QueryHalves { Half q_halves[]; };
layout(binding = 2) readonly buffer KeyHalves { Half k_halves[]; };
layout(binding = 3) readonly buffer ValueHalves { Half v_halves[]; };

#define Scores coopmat<float, gl_ScopeWorkgroup, TILE_ROWS, BLOCK_KEYS, gl_MatrixUseAccumulator>
#define Sums(type) coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_CHANNELS, gl_MatrixUseAccumulator>
#define CHECKED gl_CooperativeMatrixClampModeConstantNV
#define BY_ROW gl_CooperativeMatrixReduceRowNV

float larger(const in float a, const in float b) { return max(a, b); }
float sum_of_two(const in float a, const in float b) { return a + b; }
float first_of(const in float a, const in float b) { return a; }

float scored(const in uint32_t row, const in uint32_t column, const in float product,
             const in uint32_t block) {
  return score_of(product, first_query + row, block + column);
}
float raised(const in uint32_t row, const in uint32_t column, const in float a, const in float b) {
  return max(a, b);
}
float decayed(const in uint32_t row, const in uint32_t column, const in float score, const in float peak,
              const in float factor) {
  return exp2((score - peak) * factor);
}
float inverted(const in uint32_t row, const in uint32_t column, const in float total) {
  return inverse_total(first_query + row, total);
}
float checked_result(const in uint32_t row, const in uint32_t column, const in float result) {
  if (!is_finite(result)) is_spoilt = true;
  return result;
}

// Past its edges it reads zeros and drops what is stored. Clearing bits that are clear tells the compiler
// that it may move 16 bytes at a time.
tensorLayoutNV<2, CHECKED> checked_layout(uint height, uint width, uint stride) {
  tensorLayoutNV<2, CHECKED> plain = createTensorLayoutNV(2, CHECKED);
  return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(plain, height, width & ~7u), stride & ~7u, 1);
}

tensorLayoutNV<2> unchecked_layout(uint height, uint width, uint stride) {
  tensorLayoutNV<2> plain = createTensorLayoutNV(2);
  return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(plain, height, width), stride & ~7u, 1);
}

coopmat<Half, gl_ScopeWorkgroup, TILE_ROWS, PADDED_DEPTH, gl_MatrixUseA> query_tile;
Scores peaks, totals;
Sums(float) sums;

// Both are constants where it is called, so that the common loop has neither checks nor masks.
void add_block(uint block, bool is_whole, bool is_plain) {
  coopmat<Half, gl_ScopeWorkgroup, PADDED_DEPTH, BLOCK_KEYS, gl_MatrixUseB> key_tile;
  tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
  if (is_whole) {
    coopMatLoadTensorNV(
        key_tile, k_halves, k_start & ~7u,
        sliceTensorLayoutNV(unchecked_layout(keys, depth, k_layout.z), block, BLOCK_KEYS, 0, PADDED_DEPTH),
        transposed);
  } else {
    coopMatLoadTensorNV(
        key_tile, k_halves, k_start & ~7u,
        sliceTensorLayoutNV(checked_layout(keys, depth, k_layout.z), block, BLOCK_KEYS, 0, PADDED_DEPTH),
        transposed);
  }
  Scores scores = coopMatMulAdd(query_tile, key_tile, Scores(0));
  if (!is_plain) coopMatPerElementNV(scores, scores, scored, block);

  Scores old_peaks = peaks, shrinks, block_totals;
  coopMatReduceNV(peaks, scores, BY_ROW, larger);
  coopMatPerElementNV(peaks, peaks, raised, old_peaks);
  coopMatPerElementNV(scores, scores, decayed, peaks, exponent_factor());
  coopMatPerElementNV(shrinks, old_peaks, decayed, peaks, exponent_factor());
  coopMatReduceNV(block_totals, scores, BY_ROW, sum_of_two);
  totals = totals * shrinks + block_totals;
  Sums(float) wide_shrinks;
  coopMatReduceNV(wide_shrinks, shrinks, BY_ROW, first_of);

  coopmat<Half, gl_ScopeWorkgroup, BLOCK_KEYS, TILE_CHANNELS, gl_MatrixUseB> value_tile;
  if (is_whole) {
    coopMatLoadTensorNV(value_tile, v_halves, v_start & ~7u,
                        sliceTensorLayoutNV(unchecked_layout(keys, value_depth, v_layout.z), block,
                                            BLOCK_KEYS, first_channel, TILE_CHANNELS));
  } else {
    coopMatLoadTensorNV(value_tile, v_halves, v_start & ~7u,
                        sliceTensorLayoutNV(checked_layout(keys, value_depth, v_layout.z), block, BLOCK_KEYS,
                                            first_channel, TILE_CHANNELS));
  }
  sums = coopMatMulAdd(coopmat<Half, gl_ScopeWorkgroup, TILE_ROWS, BLOCK_KEYS, gl_MatrixUseA>(scores),
                       value_tile, sums * wide_shrinks);
}

void main() {
  if (!find_tile()) return;
  coopMatLoadTensorNV(query_tile, q_halves, q_start & ~7u,
                      sliceTensorLayoutNV(checked_layout(queries, depth, q_layout.z), first_query, TILE_ROWS,
                                          0, PADDED_DEPTH));
  peaks = Scores(starting_softmax().x), totals = Scores(starting_softmax().y);
  sums = Sums(float)(0);

  // Blocks may come in any order: first those that need nothing special.
  uint plain_begin = first_key;
  while (plain_begin < end_key && !is_plain_block(plain_begin)) plain_begin += BLOCK_KEYS;
  uint plain_end = plain_begin;
  if (!IS_PADDED && !HAS_GRIDS && plain_begin < end_key) {
    plain_end = window_end(first_query) / BLOCK_KEYS * BLOCK_KEYS;
    ROLLED for (uint block = plain_begin; block < plain_end; block += BLOCK_KEYS)
        add_block(block, true, true);
  }
  ROLLED for (uint block = first_key; block < end_key; block += BLOCK_KEYS) {
    if (block == plain_begin) block = plain_end;
    if (block < end_key && !is_hidden_block(block)) add_block(block, false, false);
  }

  Sums(float) inverses;
  coopMatPerElementNV(totals, totals, inverted);
  coopMatReduceNV(inverses, totals, BY_ROW, first_of);
  sums = sums * inverses;
  coopMatPerElementNV(sums, sums, checked_result);
  tensorLayoutNV<2, CHECKED> tile =
      sliceTensorLayoutNV(checked_layout(queries, value_depth, output_start(1) - output_start(0)),
                          first_query, TILE_ROWS, first_channel, TILE_CHANNELS);
  if (OUTPUT_TYPE == DType_F32) {
    coopMatStoreTensorNV(sums, output_floats, output_start(0) & ~7u, tile);
  } else {
    coopMatStoreTensorNV(Sums(Half)(sums), output_halves, output_start(0) & ~7u, tile);
  }
  redo_if_spoilt();
}
