// Convolutions and matrix products as one tiled GEMM: a row is an output pixel, a column an output
// channel, and the depth runs over taps and input channels, gathered as tiles are loaded.
//
// A workgroup computes one *tile* of the output. It walks the depth a *step* at a time: all threads load
// that step's input rows and weight columns into shared memory, in *units* of 16 bytes, and then multiply
// them. STAGES steps are fetched into registers ahead, while earlier ones are multiplied.
//
// The tile is divided among WARPS_M by WARPS_N *warps*, each a subgroup with MATRIX and else one thread.
// A warp holds TILES_M by TILES_N *fragments* of sums: cooperative matrices, or rows of four. Where tiles
// are too few to fill the device, SLICES warps share each fragment and split the depth (split-K).
//
// INTEGER sums int8 products and then corrects for the zero points:
//   sum (a - za)(w - zw) = sum a w - za sum w - zw sum (a - za), with a = za in the padding.
#version 450
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "window.glsl"
// Needs those above.
#include "epilogue.glsl"

#include "gemm_interface.h"

#ifdef QUANTIZED
#define group_shift input_padding
#define value_mask input_flip
#endif

// For each batch, its first input row and its matrix of weights.
layout(binding = 7) readonly buffer BatchTable { uvec2 batch_table[]; };

#if defined(INTEGER)
const uint UNIT = 16;  // Elements.
#elif defined(HALF)
const uint UNIT = 8;
#else
const uint UNIT = 4;
#endif
const uint TILE_ROWS = WARPS_M * TILES_M * FRAGMENT_M;
const uint TILE_COLUMNS = WARPS_N * TILES_N * FRAGMENT_N;
// A fragment can start only at a slot, so a unit that holds two is spread over two slots.
const uint SPREAD = FRAGMENT_BYTES < 16 ? 2 : 1;
const uint PITCH = STEP * SPREAD + 1;  // Odd, against bank conflicts.
const uint SUMS_PITCH = TILE_COLUMNS / 4 + 1;
const uint BAND_ROWS = WARPS_M * FRAGMENT_M;

// A step's input rows and then its weight columns; at the end, one band of each slice's sums.
shared uvec4 slots[SHARED_SLOTS];

void put_unit(uint line, uint unit, uvec4 bits) {
  uint slot = line * PITCH + unit * SPREAD;
  slots[slot] = bits;
  if (SPREAD == 2) slots[slot + 1] = bits.zwzw;
}

#ifdef MATRIX
#include "gemm_matrix.glsl"
#else
#include "gemm_threads.glsl"
#endif
#include "gemm_input.glsl"
#ifdef QUANTIZED
#include "gemm_quantized_weights.glsl"
#else
#include "gemm_weights.glsl"
#endif

const uint QUADS = TILE_COLUMNS / 4;

// Loaded at the start, where waiting for them costs nothing.
shared Channels tile_channels[QUADS];
#ifdef INTEGER
shared ivec4 tile_column_sums[QUADS];
#endif

void load_channels(uint first_column, uint group, uint matrix) {
  uint quads = ceil_div(columns, 4), quad = first_column / 4 + thread_index();
  if (thread_index() >= QUADS || quad >= quads) return;
  tile_channels[thread_index()] = channel_table[group * quads + quad];
#ifdef INTEGER
  tile_column_sums[thread_index()] = column_sums[matrix * quads + quad];
#endif
}

// Passes the sums through shared memory, a band of rows at a time, to add up the slices and to give
// each thread four neighbouring channels.
void write_tile(uint first_row, uint first_column, uint batch, uint group) {
  uint column = first_column + thread_index() % QUADS * 4;
  Channels channels = tile_channels[thread_index() % QUADS];
#ifdef INTEGER
  if (HAS_LEVELS) channels.scale *= input_scale;
  ivec4 correction = -(input_zero() + (MIXED_DOT ? 128 : 0)) * tile_column_sums[thread_index() % QUADS];
#else
  vec4 correction = vec4(0);
#endif

  // A thread finishes at_once rows together, so that it waits only once for their residuals.
  const uint SPACING = THREADS / QUADS;
  uint at_once = FIXED_BITS == ~0u ? 1 : clamp(BAND_ROWS / SPACING, 1, 8);
  uint row_stride = groups * columns, first_index = (batch * rows * groups + group) * columns + column;
  ROLLED for (uint band = 0; band < TILES_M; ++band) {
    if (band > 0) barrier();
    put_sums(band);
    barrier();
    uint band_start = first_row + band * BAND_ROWS;
    ROLLED for (uint first = thread_index() / QUADS; first < BAND_ROWS && column < columns;
                first += at_once * SPACING) {
      vec4 residuals[8];
      UNROLL for (uint i = 0; i < at_once; ++i) {
        uint row = min(band_start + first + i * SPACING, rows - 1);
        residuals[i] = fetch_residual(epilogue, first_index + row * row_stride, columns - column);
      }
      UNROLL for (uint i = 0; i < at_once; ++i) {
        uint r = first + i * SPACING;
        Sums total = correction;
        UNROLL for (uint slice = 0; slice < SLICES; ++slice) {
          uvec4 bits = slots[(slice * BAND_ROWS + r) * SUMS_PITCH + thread_index() % QUADS];
#ifdef INTEGER
          total += ivec4(bits);
#else
          total += uintBitsToFloat(bits);
#endif
        }
#ifdef INTEGER
        if (ROW_SUMS) total -= channels.zero_point * row_sums[band * BAND_ROWS + r];
#endif
        if (band_start + r < rows)
          finish(epilogue, channels, total, residuals[i], first_index + (band_start + r) * row_stride,
                 columns - column);
      }
    }
  }
}

void fetch_stages(uint first_step) {
  UNROLL for (uint i = 0; i < STAGES; ++i) {
    fetch_input(first_step + i, i);
    fetch_weights(first_step + i, i);
  }
}

void main() {
  uint column_tiles = ceil_div(columns, TILE_COLUMNS), row_tiles = ceil_div(rows, TILE_ROWS);
  uint first_column = group_index() % column_tiles * TILE_COLUMNS, line = group_index() / column_tiles;
  if (line >= row_tiles * groups * batches) return;
  uint first_row = (ONE_MATRIX ? line : line % row_tiles) * TILE_ROWS;
  uint group = ONE_MATRIX ? 0 : line / row_tiles % groups, batch = ONE_MATRIX ? 0 : line / row_tiles / groups;
  uvec2 sources = !ONE_MATRIX && batches > 1 ? batch_table[batch] : uvec2(0, group);

  uint steps = ceil_div(depth, STEP * UNIT * STAGES) * STAGES;
  start_input(first_row, sources.x, group);
  start_weights(first_column, sources.y);
  if (steps > 0) fetch_stages(0);
  load_channels(first_column, group, sources.y);
  clear_sums();

  // Later steps' loads are in flight during the multiplication. That is under no condition, which
  // would make NVIDIA's compiler keep two copies of the sums.
  ROLLED for (uint first = 0; first < steps; first += STAGES) {
    UNROLL for (uint i = 0; i < STAGES; ++i) {
      put_input(i);
      put_weights(i);
      barrier();
      if (i + 1 == STAGES && first + STAGES < steps) fetch_stages(first + STAGES);
      multiply();
      barrier();
    }
  }
  if (steps == 0) barrier();

#ifdef INTEGER
  if (ROW_SUMS) put_row_sums();
#endif
  write_tile(first_row, first_column, batch, group);
}
