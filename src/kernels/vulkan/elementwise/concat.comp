// Places up to seven operands side by side in each output row. A thread owns whole output words,
// and keeps the pieces of them that belong to another dispatch's operands.
#version 450
#include "common.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const uint PIECE = 4;  // 1, 4 or 16 bytes; the unit of all sizes.

layout(push_constant) uniform Parameters {
  uint count, row_length;
  uint bounds[8];  // Operand i fills the columns from bounds[i] to bounds[i + 1].
};

INPUT_TENSOR(1, operand0)
INPUT_TENSOR(2, operand1)
INPUT_TENSOR(3, operand2)
INPUT_TENSOR(4, operand3)
INPUT_TENSOR(5, operand4)
INPUT_TENSOR(6, operand5)
INPUT_TENSOR(7, operand6)

#define TRY_OPERAND(i)                                                               \
  if (column < bounds[i + 1]) {                                                      \
    uint at = row * (bounds[i + 1] - bounds[i]) + column - bounds[i];                \
    piece = PIECE == 16 ? operand##i##_quads[at] : operand##i##_one(PIECE, at).xxxx; \
    return true;                                                                     \
  }

bool fetch(uint index, out uvec4 piece) {
  uint row = index / row_length, column = index % row_length;
  if (index >= count || column < bounds[0]) return false;
  TRY_OPERAND(0) TRY_OPERAND(1) TRY_OPERAND(2) TRY_OPERAND(3) TRY_OPERAND(4) TRY_OPERAND(5) TRY_OPERAND(6);
  return false;
}

void main() {
  uint index = global_index();
  uvec4 piece;
  if (PIECE == 16) {
    if (fetch(index, piece)) output_quads[index] = piece;
  } else if (PIECE == 4) {
    if (fetch(index, piece)) output_words[index] = piece.x;
  } else if (index < ceil_div(count, 4)) {
    uint word = output_words[index];
    for (int i = 0; i < 4; ++i) {
      if (fetch(4 * index + i, piece)) word = bitfieldInsert(word, piece.x, 8 * i, 8);
    }
    output_words[index] = word;
  }
}
