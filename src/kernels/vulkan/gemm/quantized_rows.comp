// One or a few rows by quantized weights, where reading the weights is the whole cost. A workgroup
// takes a panel. Each slice of four threads takes the panel's four quads at one place in the depth.
//
// A single row may have a *prologue*, which every workgroup repeats, since that costs less than a dispatch.
// An RMS norm's divisor is the same for the whole row, so it is applied to the sums.
#version 450
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "common.glsl"
#include "lanes.glsl"
#include "math.glsl"
#include "tensors.glsl"
// Needs those above.
#include "epilogue.glsl"

layout(constant_id = 4) const uint ROWS = 1;
layout(constant_id = 5) const uint BITS = 4;
layout(constant_id = 6) const uint ZERO_POINTS = 0;
layout(constant_id = 7) const bool VECTOR = false;  // The depth is a multiple of 8.
layout(constant_id = 8) const uint IN_FLIGHT = 1;   // Blocks that a thread fetches at a time.
layout(constant_id = 9) const bool EVEN = false;    // Every fetch lies within the depth.
layout(constant_id = 10) const uint SOURCE_TYPE = 1;
layout(constant_id = 11) const uint PROLOGUE = 0;
layout(constant_id = 12) const uint FACTOR_TYPE = 1;
layout(constant_id = 13) const bool MIXED_DOT = false;  // The weights are multiplied as unsigned bytes.
layout(constant_id = 14) const bool HALF_SCALES = false;
const uint SLICES = THREADS / 4;

layout(push_constant) uniform Parameters {
  Epilogue epilogue;
  uint rows, columns, depth, group_shift, value_mask;
  float epsilon;
};

#include "float_runs.glsl"
#include "quantized_weights.glsl"

TYPED_INPUT(3, source, SOURCE_TYPE)
TYPED_INPUT(7, factor, FACTOR_TYPE)  // The norm's scale, or what the gate lets through.

// An octet of a row, with zeros past the depth.
mat2x4 fetch_input(uint row, uint octet) {
  uint start = row * depth + 8 * octet, count = max(depth, 8 * octet) - 8 * octet;
  if (VECTOR && !EVEN && count == 0) return mat2x4(0);
  return mat2x4(source_run(start, count, 0.0), source_run(start + 4, max(count, 4) - 4, 0.0));
}

float squares = 0.0;

mat2x4 after_prologue(mat2x4 x, mat2x4 factors) {
  if (PROLOGUE == Prologue_None) return x;
  if (PROLOGUE == Prologue_RmsNorm) squares += dot(x[0], x[0]) + dot(x[1], x[1]);
  UNROLL for (uint i = 0; i < 8; ++i) {
    if (PROLOGUE == Prologue_SiluGate) x[i / 4][i % 4] = silu(x[i / 4][i % 4]);
    if (PROLOGUE == Prologue_GeluTanhGate) x[i / 4][i % 4] = gelu_tanh(x[i / 4][i % 4]);
  }
  return matrixCompMult(x, factors);
}

#ifdef DOT
// A block is 32 values, which the input has as int8 with one scale. Each thread of the slice
// quantizes an octet and passes it to the others.
const uint BLOCK_OCTETS = 4;

uint largest_magnitude(vec4 x) {
  uvec4 bits = floatBitsToUint(x) & ~SIGN_BIT;  // As integers, so that a NaN wins.
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

int dot_with(uint weights, int bytes) {
  return MIXED_DOT ? dotPacked4x8EXT(bytes, weights) : dotPacked4x8EXT(int(weights), bytes);
}

vec4 block_product(Octets weights[BLOCK_OCTETS], mat2x4 x) {
  uint peak = max(largest_magnitude(x[0]), largest_magnitude(x[1]));
  peak = max(peak, subgroupShuffleXor(peak, 1));
  peak = max(max(peak, subgroupShuffleXor(peak, 2)), floatBitsToUint(1e-30));
  // Adding 1.5 * 2^23 rounds, and leaves the result in the low bits.
  vec4 inverse = vec4(127.0 / uintBitsToFloat(peak));
  precise vec4 low = fma(x[0], inverse, vec4(12582912.0)), high = fma(x[1], inverse, vec4(12582912.0));
  // In the order of the weights' bytes.
  uvec4 first = floatBitsToUint(BITS == 4 ? vec4(low.x, high.x, low.y, high.y) : low.xzyw);
  uvec4 second = floatBitsToUint(BITS == 4 ? vec4(low.z, high.z, low.w, high.w) : high.xzyw);
  ivec2 mine = ivec2(pack_bytes(first), pack_bytes(second));

  int total = dot_with(0x01010101u, mine.x) + dot_with(0x01010101u, mine.y);
  total += subgroupShuffleXor(total, 1);
  total += subgroupShuffleXor(total, 2);
  const uint FLIP = MIXED_DOT ? 0 : 0x80808080u;
  ivec4 sums = ivec4(BITS == 4 ? -8 * total : MIXED_DOT ? -128 * total : 0);
  UNROLL for (uint i = 0; i < BLOCK_OCTETS; ++i) {
    ivec2 bytes = subgroupShuffle(mine, (gl_SubgroupInvocationID & ~3u) + i);
    uvec4 a = BITS == 4 ? weights[i].low & 0x0F0F0F0F : weights[i].low ^ FLIP;
    uvec4 b = BITS == 4 ? weights[i].low >> 4 & 0x0F0F0F0F : weights[i].high ^ FLIP;
    UNROLL for (uint c = 0; c < 4; ++c) {
      sums[c] += dot_with(a[c], bytes.x);
      sums[c] += dot_with(b[c], bytes.y);
    }
  }
  vec4 product = vec4(sums);
  if (ZERO_POINTS != ZeroPoints_Absent) product -= zero_offsets(weights[0]) * float(total);
  return product * (uintBitsToFloat(peak) * (1.0 / 127));
}
#else
const uint BLOCK_OCTETS = 1;

vec4 block_product(Octets weights[BLOCK_OCTETS], mat2x4 x) {
  vec4 sum = vec4(0), offsets = zero_offsets(weights[0]);
  UNROLL for (uint i = 0; i < 8; ++i) {
    vec4 values = centred_values(weights[0], i);
    sum = fma(ZERO_POINTS == ZeroPoints_Absent ? values : values - offsets, vec4(x[i / 4][i % 4]), sum);
  }
  return sum;
}
#endif

struct Fetched {
  Octets weights[BLOCK_OCTETS];
  mat2x4 x, factors;  // Of the first row.
};

mat2x4 fetch_block_input(uint row, uint block) {
  return fetch_input(min(row, rows - 1), block * BLOCK_OCTETS + thread_index() % BLOCK_OCTETS);
}

void fetch(uint quad, uint first_row, uint first_block, out Fetched fetched[IN_FLIGHT]) {
  UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
    uint block = first_block + i * SLICES;
    uint octet = (EVEN ? block : min(block, (depth - 1) / (8 * BLOCK_OCTETS))) * BLOCK_OCTETS;
    UNROLL for (uint j = 0; j < BLOCK_OCTETS; ++j) fetched[i].weights[j] = fetch_octets(quad, octet + j);
    fetched[i].x = fetch_block_input(first_row, block);
    if (PROLOGUE == Prologue_None) continue;
    uint start = 8 * (block * BLOCK_OCTETS + thread_index() % BLOCK_OCTETS);
    fetched[i].factors =
        EVEN || start < depth ? mat2x4(factor_run(start, 4, 0.0), factor_run(start + 4, 4, 0.0)) : mat2x4(0);
  }
}

void main() {
  uint row_tiles = ROWS == 1 ? 1 : ceil_div(rows, ROWS), panel = group_index() / row_tiles;
  if (panel * 16 >= columns) return;
  uint first_row = group_index() % row_tiles * ROWS, quad = panel * 4 + thread_index() % 4;
  uint slice = thread_index() / 4, blocks = ceil_div(depth, 8 * BLOCK_OCTETS);

  Fetched fetched[IN_FLIGHT];
  if (blocks > 0) fetch(quad, first_row, slice, fetched);
  // Loading these now leaves nothing to wait for at the end. The threads of slice r finish row r.
  bool finishes = slice < ROWS && first_row + slice < rows && 4 * quad < columns;
  uint index = (first_row + slice) * columns + 4 * quad;
  vec4 bias = finishes ? channel_table[quad].bias : vec4(0);
  vec4 residual = finishes ? fetch_residual(epilogue, index, columns - 4 * quad) : vec4(0);
  vec4 sums[ROWS];
  UNROLL for (uint r = 0; r < ROWS; ++r) sums[r] = vec4(0);

  // Fetching for the next round keeps a compiler from moving each load down to where it is used.
  ROLLED for (uint done = 0; done < blocks; done += IN_FLIGHT * SLICES) {
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      UNROLL for (uint r = 0; r < ROWS; ++r) {
        mat2x4 x = r == 0 ? after_prologue(fetched[i].x, fetched[i].factors)
                          : fetch_block_input(first_row + r, done + i * SLICES + slice);
        sums[r] = fma(block_product(fetched[i].weights, x), scales_of(fetched[i].weights[0]), sums[r]);
      }
    }
    if (done + IN_FLIGHT * SLICES < blocks)
      fetch(quad, first_row, done + IN_FLIGHT * SLICES + slice, fetched);
  }

  vec4 total = vec4(0);
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    vec4 sum = sum_of_lanes(sums[r], 4, THREADS);
    if (r == slice) total = sum;
  }
  float scale = 1.0;
  if (PROLOGUE == Prologue_RmsNorm)
    scale = inversesqrt(sum_of_lanes(vec4(squares), 4 / BLOCK_OCTETS, THREADS).x / float(depth) + epsilon);
  if (finishes)
    finish(epilogue, Channels(vec4(scale), bias, ivec4(0)), total, residual, index, columns - 4 * quad);
}
