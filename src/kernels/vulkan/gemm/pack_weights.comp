// Lays out a product's weights as [matrix, column, depth], with the depth padded by zeros to whole
// units of 16 bytes. Bytes become int8, and each column's sum is kept. A workgroup packs a column.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"

layout(constant_id = 2) const uint SOURCE_TYPE = 1;
layout(constant_id = 3) const uint PACKED_TYPE = 1;
const uint PACKED_BYTES = PACKED_TYPE == DType_F32 ? 4 : PACKED_TYPE == DType_I8 ? 1 : 2;

layout(push_constant) uniform Parameters {
  uint matrices, columns, depth;
  uint column_stride, depth_stride;
  uint flip;  // Makes a byte signed.
};

INPUT_TENSOR(1, source)
// [matrix, column], with the columns padded to a multiple of four.
layout(binding = 2) writeonly buffer ColumnSums { int column_sums[]; };

shared int column_sum;

void main() {
  uint matrix = group_index() / columns, column = group_index() % columns;
  if (matrix >= matrices) return;
  if (thread_index() == 0) column_sum = 0;
  barrier();

  const uint PER_WORD = 4 / PACKED_BYTES;
  uint first = matrix * columns * depth + column * column_stride;
  uint words = ceil_div(depth, 4 * PER_WORD) * 4;
  int sum = 0;
  for (uint w = thread_index(); w < words; w += THREADS) {
    uint word = 0;
    UNROLL for (uint i = 0; i < PER_WORD; ++i) {
      uint k = w * PER_WORD + i;
      if (k >= depth) break;
      uint bits = source_one(size_of(SOURCE_TYPE), first + k * depth_stride).x ^ flip;
      if (PACKED_BYTES > 1 && PACKED_TYPE != SOURCE_TYPE)
        bits = encode(PACKED_TYPE, decode(SOURCE_TYPE, uvec2(bits, 0))).x;
      sum += bitfieldExtract(int(bits), 0, 8);
      word |= bits << 8 * PACKED_BYTES * i;
    }
    output_words[group_index() * words + w] = word;
  }

  if (PACKED_BYTES != 1) return;
  atomicAdd(column_sum, sum);
  barrier();
  if (thread_index() == 0) column_sums[matrix * ceil_div(columns, 4) * 4 + column] = column_sum;
}
