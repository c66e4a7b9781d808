// Convolutions and matrix products as one tiled GEMM: a row is an output pixel, a column an output
// channel, and the depth runs over taps and input channels, gathered as tiles are loaded.
//
// Operands move in units of 16 bytes along the depth. A workgroup is made of cells, each a thread or,
// with MATRIX, a subgroup. A cell holds TILES_M by TILES_N fragments of sums. Where there are too few
// tiles to fill the device, SLICES cells share each fragment and split the depth between them.
//
// INTEGER sums int8 products and then corrects for the zero points:
//   sum (a - za)(w - zw) = sum a w - za sum w - zw sum (a - za), with a = za in the padding.
#version 450
#ifdef MATRIX
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#endif
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "window.glsl"
// Needs those above.
#include "epilogue.glsl"

layout(constant_id = 4) const uint WARPS_M = 1;
layout(constant_id = 5) const uint WARPS_N = 1;
layout(constant_id = 6) const uint SLICES = 1;
layout(constant_id = 7) const uint TILES_M = 1;
layout(constant_id = 8) const uint TILES_N = 1;
layout(constant_id = 9) const uint FRAGMENT_M = 1;
layout(constant_id = 10) const uint FRAGMENT_N = 4;
layout(constant_id = 11) const uint FRAGMENT_BYTES = 16;  // Along the depth.
layout(constant_id = 12) const uint STEP = 1;             // Units of depth in shared memory at a time.
layout(constant_id = 13) const uint STAGES = 1;           // Steps that are fetched together.
layout(constant_id = 14) const uint SHARED_SLOTS = 1;
layout(constant_id = 15) const uint SOURCE_BYTES = 4;  // Of an input element.
layout(constant_id = 16) const uint PIECE_BYTES = 4;   // Of an aligned load from the input: 1, 4 or 16.
layout(constant_id = 17) const bool POINTWISE = false;
layout(constant_id = 18) const bool ROW_SUMS = false;  // Some zw is not 0.
layout(constant_id = 19) const uint BITS = 4;          // These two are for QUANTIZED.
layout(constant_id = 20) const uint ZERO_POINTS = 0;
layout(constant_id = 21) const bool ONE_MATRIX = false;  // One batch and one group.

layout(constant_id = 22) const bool EVEN = false;  // The depth is a whole number of bursts.

layout(push_constant) uniform Parameters {
  Window window;
  Epilogue epilogue;
  uint rows, columns, depth;  // Of one group in one batch.
  uint batches, groups, group_channels;
  uint group_channels_inverse, window_width_inverse;
#ifdef QUANTIZED
  uint group_shift, value_mask;
#else
  uint input_padding;  // The zero point in each byte, as stored.
  uint input_flip;     // Makes each byte signed.
#endif
};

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
  ivec4 correction = -input_zero() * tile_column_sums[thread_index() % QUADS];
#else
  vec4 correction = vec4(0);
#endif

  ROLLED for (uint band = 0; band < TILES_M; ++band) {
    if (band > 0) barrier();
    put_sums(band);
    barrier();
    for (uint r = thread_index() / QUADS; r < BAND_ROWS; r += THREADS / QUADS) {
      uint row = first_row + band * BAND_ROWS + r;
      if (row >= rows || column >= columns) break;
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
      finish(epilogue, channels, total, ((batch * rows + row) * groups + group) * columns + column,
             columns - column);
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
