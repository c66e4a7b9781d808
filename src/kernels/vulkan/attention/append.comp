// Extends a key/value cache. A thread writes one piece: of any output row, or, in place, of a new one.
#version 450
#include "common.glsl"
#include "tensors.glsl"

layout(constant_id = 2) const uint PIECE = 4;  // 1 to 16 bytes; the unit of strides and of `width`.
layout(constant_id = 3) const bool IN_PLACE = false;

layout(push_constant) uniform Parameters {
  uvec4 fresh_layout, past_layout;  // Strides of sequence, head and row; first piece.
  uint count, heads, fresh_rows, past_rows, rows, width, first_kept;
};

INPUT_TENSOR(1, fresh)
layout(binding = 2) readonly buffer Kept { int kept[]; };
INPUT_TENSOR(3, past)

void main() {
  uint index = global_index();
  if (index >= count) return;
  uint visited_rows = IN_PLACE ? fresh_rows : rows;
  uint column = index % width, row = index / width % visited_rows, matrix = index / width / visited_rows;
  uint first_fresh = clamp(kept[first_kept + matrix / heads], 0, int(rows));
  if (IN_PLACE) row += first_fresh;
  if (row >= rows) return;

  bool is_old = row < first_fresh;
  uvec4 strides = is_old ? past_layout : fresh_layout;
  uint source_row = is_old ? row : row - first_fresh;
  uint at =
      matrix / heads * strides.x + matrix % heads * strides.y + source_row * strides.z + strides.w + column;
  uvec4 piece = uvec4(0);
  if (is_old && source_row < past_rows) piece = PIECE == 16 ? past_quads[at] : past_one(PIECE, at).xyxy;
  if (!is_old && source_row < fresh_rows) piece = PIECE == 16 ? fresh_quads[at] : fresh_one(PIECE, at).xyxy;

  uint target = (matrix * rows + row) * width + column;
  if (PIECE == 16) {
    output_quads[target] = piece;
  } else {
    store_one(PIECE, target, piece.xy);
  }
}
