// Copies the slices that the indices name. An index out of range is reported and never followed.
#version 450
#include "common.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const uint PIECE = 4;  // 1, 4 or 16 bytes; the unit of `count` and `slice`.
layout(constant_id = 3) const uint INDEX_BYTES = 8;

layout(push_constant) uniform Parameters { uint count, slice, index_count, axis_size; };

INPUT_TENSOR(1, data)
INPUT_TENSOR(2, indices)
layout(binding = 3) writeonly buffer Fault { uvec4 fault; };  // The index, then 1.

uvec4 fetch(uint piece) {
  uint which = piece / slice;
  uvec2 index = indices_one(INDEX_BYTES, which % index_count);
  uint sign = uint(int(index.x) >> 31);
  if (INDEX_BYTES == 4) index.y = sign;
  uint position = index.x + (sign & axis_size);
  if (index.y != sign || position >= axis_size) {
    fault = uvec4(index, 1, 0);
    return uvec4(0);
  }
  uint at = (which / index_count * axis_size + position) * slice + piece % slice;
  return PIECE == 16 ? data_quads[at] : data_one(PIECE, at).xxxx;
}

void main() {
  uint index = global_index();
  if (index >= (PIECE == 1 ? ceil_div(count, 4) : count)) return;
  if (PIECE == 16) {
    output_quads[index] = fetch(index);
  } else if (PIECE == 4) {
    output_words[index] = fetch(index).x;
  } else {
    uint word = 0;
    for (uint i = 0; i < min(4, count - 4 * index); ++i) word |= fetch(4 * index + i).x << 8 * i;
    output_words[index] = word;
  }
}
