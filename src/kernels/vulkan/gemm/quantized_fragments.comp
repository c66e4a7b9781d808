// Rows by quantized weights on cooperative matrices that are filled in registers, with no shared memory
// until the end. That takes knowing which thread holds which element; see fragments.glsl.
//
// A thread fetches an octet of a quad of columns, so a subgroup takes 32 values of the depth, a block,
// for a strip of 32 columns. The order within a block is free, as long as the input has the same.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
// Needs those above.
#include "epilogue.glsl"

layout(constant_id = 4) const bool SWAPPED = false;  // For fragments.glsl.
layout(constant_id = 5) const uint BITS = 4;
layout(constant_id = 6) const uint ZERO_POINTS = 0;
// Whether the input comes from arrange_rows.comp. If not, the depth is a multiple of 8.
layout(constant_id = 7) const bool ARRANGED = false;
layout(constant_id = 8) const uint BANDS = 1;           // Of 8 rows, for each subgroup.
layout(constant_id = 9) const uint STRIPS = 1;          // Likewise.
layout(constant_id = 10) const uint SLICES = 1;         // Subgroups that share the depth.
layout(constant_id = 11) const bool ONE_SCALE = false;  // The blocks of a round are in one group.
layout(constant_id = 12) const bool EVEN = false;       // The depth is a whole number of rounds.
layout(constant_id = 13) const bool HALF_SOURCE = false;
layout(constant_id = 14) const bool HALF_SCALES = false;
const uint BLOCKS = 2;  // In a round.

layout(push_constant) uniform Parameters {
  Epilogue epilogue;
  uint rows, columns, depth, group_shift, value_mask;
};

#include "fragments.glsl"
#include "quantized_weights.glsl"

INPUT_TENSOR(3, source)

uint first_band, first_quad, rounds;
Octets fetched_weights[BLOCKS][STRIPS];
SumFragment sums[BANDS][STRIPS][2];

shared vec4 slice_sums[SLICES > 1 ? 2 * STRIPS* THREADS : 1];

// Past the depth the input is zero, so any weights will do.
void fetch_weights(uint round, uint place) {
  uint octet = 4 * (round * BLOCKS + place) + lane_across();
  UNROLL for (uint s = 0; s < STRIPS; ++s) {
    fetched_weights[place][s] =
        fetch_octets(min(first_quad + 8 * s, (columns - 1) / 4), EVEN ? octet : min(octet, (depth - 1) / 8));
  }
}

uvec4 fetch_input(uint band, uint block) {
  if (ARRANGED)
    return source_quads[(min(band, (rows - 1) / 8) * rounds * BLOCKS + block) * 32 + gl_SubgroupInvocationID];
  uint octet = 4 * block + lane_across();
  if (!EVEN && 8 * octet >= depth) return uvec4(0);
  uint first = min(8 * band + lane_down(), rows - 1) * (depth / 4) + 2 * octet;
  if (HALF_SOURCE) return source_quads[first / 2];
  return uvec4(to_halves(source_quads[first]), to_halves(source_quads[first + 1]));
}

void multiply(uint strip, Octets octets, uvec4 x[BANDS]) {
  UNROLL for (uint c = 0; c < 2; ++c) {
    uvec4 even = half_values(octets, 2 * c), odd = half_values(octets, 2 * c + 1);
    UNROLL for (uint k = 0; k < 2; ++k) {
      LeftFragment w = left_fragment(k == 0 ? interleave(even.xy, odd.xy) : interleave(even.zw, odd.zw));
      UNROLL for (uint b = 0; b < BANDS; ++b) sums[b][strip][c] =
          coopMatMulAdd(w, right_fragment(k == 0 ? x[b].xy : x[b].zw), sums[b][strip][c]);
    }
  }
}

// The weights, which come from memory, are fetched a round ahead. The input is in the cache.
void add_up(uint slice) {
  UNROLL for (uint i = 0; i < BLOCKS; ++i) fetch_weights(min(slice, rounds - 1), i);
  ROLLED for (uint round = slice; round < rounds; round += SLICES) {
    Octets octets[STRIPS];
    UNROLL for (uint i = 0; i < BLOCKS; ++i) {
      uvec4 x[BANDS];
      UNROLL for (uint b = 0; b < BANDS; ++b) x[b] = fetch_input(first_band + b, round * BLOCKS + i);
      UNROLL for (uint s = 0; s < STRIPS; ++s) {
        if (i == 0 || !ONE_SCALE) octets[s] = fetched_weights[i][s];
        octets[s].low = fetched_weights[i][s].low, octets[s].high = fetched_weights[i][s].high;
        multiply(s, octets[s], x);
      }
      fetch_weights(round + SLICES < rounds ? round + SLICES : round, i);
    }
  }
}

void main() {
  uint row_tiles = ceil_div(rows, 8 * BANDS), slice = gl_SubgroupID % SLICES;
  uint warp = group_index() / row_tiles * (THREADS / 32 / SLICES) + gl_SubgroupID / SLICES;
  first_band = group_index() % row_tiles * BANDS;
  first_quad = warp * STRIPS * 8 + lane_down();
  rounds = ceil_div(depth, 32 * BLOCKS);
  UNROLL for (uint b = 0; b < BANDS; ++b) {
    UNROLL for (uint s = 0; s < 2 * STRIPS; ++s) sums[b][s / 2][s % 2] = SumFragment(0);
  }
  add_up(slice);

  // A thread has a quad of each strip in two rows of each band. The slices share out the finishing.
  uint thread = gl_SubgroupID * 32 + gl_SubgroupInvocationID;
  UNROLL for (uint b = 0; b < BANDS; ++b) {
    vec4 own[2 * STRIPS];
    UNROLL for (uint j = 0; j < 2 * STRIPS; ++j) {
      own[j] = vec4(sums_of_right(sums[b][j / 2][0], j % 2), sums_of_right(sums[b][j / 2][1], j % 2));
    }
    if (SLICES > 1) {
      if (b > 0) barrier();
      UNROLL for (uint j = 0; j < 2 * STRIPS; ++j) slice_sums[j * THREADS + thread] = own[j];
      barrier();
    }
    UNROLL for (uint done = 0; done < 2 * STRIPS; done += SLICES) {
      uint j = done + slice, quad = first_quad + j / 2 * 8;
      uint row = 8 * (first_band + b) + 2 * lane_across() + j % 2;
      if (j >= 2 * STRIPS || row >= rows || 4 * quad >= columns) continue;
      vec4 total = SLICES > 1 ? vec4(0) : own[done];
      UNROLL for (uint i = 0; i < (SLICES > 1 ? SLICES : 0); ++i) total +=
          slice_sums[j * THREADS + thread + (i - slice) * 32];
      finish(epilogue, channel_table[quad], total, row * columns + 4 * quad, columns - 4 * quad);
    }
  }
}
