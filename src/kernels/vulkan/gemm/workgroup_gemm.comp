// A plain product of 16-bit matrices, on NVIDIA's cooperative matrices of workgroup scope. The compiler does
// what gemm.comp spells out: it stages the tiles through shared memory and divides them among the warps.
//
// Loads that need no bounds check are far faster. So the depth is a whole number of steps, and a tile that
// would pass the last row or column moves back. Two tiles then store the same bits where they overlap.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
// Needs those above.
#include "epilogue.glsl"
#include "workgroup_gemm_interface.h"

layout(binding = 0) writeonly buffer output_as_floats { float output_floats[]; };
layout(binding = 0) writeonly buffer output_as_halves { Half output_halves[]; };
layout(binding = 2) readonly buffer residual_as_floats { float residual_floats[]; };
layout(binding = 2) readonly buffer residual_as_halves { Half residual_halves[]; };
layout(binding = 3) readonly buffer Source { Half source[]; };
layout(binding = 4) readonly buffer Weights { Half weights[]; };

#define Tile(type) coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator>

// Tiles are taken in bands of this many rows of them, so that neighbours in time share the cache.
const uint BAND = 16;

shared float scales[HAS_SCALES ? TILE_COLUMNS : 1], biases[TILE_COLUMNS];

float finish_element(const in uint32_t row, const in uint32_t column, const in float sum) {
  return activate(epilogue, HAS_SCALES ? fma(sum, scales[column], biases[column]) : sum + biases[column]);
}

// Clearing bits that are clear tells the compiler that it may load 16 bytes at a time.
tensorLayoutNV<2> matrix_layout(uint height, uint width) {
  tensorLayoutNV<2> plain = createTensorLayoutNV(2);
  return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(plain, height, width), width & ~7u, 1);
}

void main() {
  uint row_tiles = ceil_div(rows, TILE_ROWS), column_tiles = ceil_div(columns, TILE_COLUMNS);
  if (group_index() >= row_tiles * column_tiles) return;
  uint band_start = group_index() / (BAND * column_tiles) * BAND,
       within = group_index() % (BAND * column_tiles);
  uint band_rows = min(BAND, row_tiles - band_start);
  uint first_row = min((band_start + within % band_rows) * TILE_ROWS, rows - TILE_ROWS);
  uint first_column = min(within / band_rows * TILE_COLUMNS, columns - TILE_COLUMNS) & ~7u;

  for (uint c = thread_index(); c < TILE_COLUMNS; c += THREADS) {
    biases[c] = channel_table[(first_column + c) / 4].bias[c % 4];
    if (HAS_SCALES) scales[c] = channel_table[(first_column + c) / 4].scale[c % 4];
  }
  tensorLayoutNV<2> tile =
      sliceTensorLayoutNV(matrix_layout(rows, columns), first_row, TILE_ROWS, first_column, TILE_COLUMNS);

  // Starting from the residual saves the registers that a second tile would take. There are no scales then.
  Tile(float) sums = Tile(float)(0);
  if (has(epilogue, EpilogueBit_FloatResidual)) coopMatLoadTensorNV(sums, residual_floats, 0, tile);
  if (residual_type(epilogue) != DType_F32) {
    Tile(Half) narrow;
    coopMatLoadTensorNV(narrow, residual_halves, 0, tile);
    sums = Tile(float)(narrow);
  }

  tensorLayoutNV<2> source_layout = matrix_layout(rows, depth),
                    weights_layout = matrix_layout(columns, depth);
  tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
  ROLLED for (uint first = 0; first < depth; first += STAGES * STEP) {
    UNROLL for (uint i = 0; i < STAGES; ++i) {
      uint k = (first & ~7u) + i * STEP;
      coopmat<Half, gl_ScopeWorkgroup, TILE_ROWS, STEP, gl_MatrixUseA> a;
      coopmat<Half, gl_ScopeWorkgroup, STEP, TILE_COLUMNS, gl_MatrixUseB> b;
      coopMatLoadTensorNV(a, source, 0, sliceTensorLayoutNV(source_layout, first_row, TILE_ROWS, k, STEP));
      coopMatLoadTensorNV(b, weights, 0,
                          sliceTensorLayoutNV(weights_layout, first_column, TILE_COLUMNS, k, STEP),
                          transposed);
      sums = coopMatMulAdd(a, b, sums);
    }
  }

  barrier();
  coopMatPerElementNV(sums, sums, finish_element);
  if (output_type(epilogue) == DType_F32) {
    coopMatStoreTensorNV(sums, output_floats, 0, tile);
  } else {
    coopMatStoreTensorNV(Tile(Half)(sums), output_halves, 0, tile);
  }
}
