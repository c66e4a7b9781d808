// Applies Scatter's updates to the output, which already holds the data. They come sorted by row, so one
// thread combines all those of an element, in their order.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"

layout(constant_id = 2) const uint TYPE = 1;
layout(constant_id = 3) const uint COMBINING = 0;

layout(push_constant) uniform Parameters { uint first, count, size, width; };

INPUT_TENSOR(1, updates)
layout(binding = 2) readonly buffer Rows { uint rows[]; };
layout(binding = 3) readonly buffer Order { uint order[]; };

uvec2 combine(uvec2 a, uvec2 b) {
  if (COMBINING == Combining_Max) return larger(TYPE, a, b);
  if (COMBINING == Combining_Min) return smaller(TYPE, a, b);
  if (COMBINING == Combining_Mul) return is_float(TYPE) ? of_real(real(a) * real(b)) : multiply64(a, b);
  return is_float(TYPE) ? of_real(real(a) + real(b)) : add64(a, b);
}

uvec2 update_at(uint place, uint column) {
  return updates_one(size_of(TYPE), (first + order[place]) * width + column);
}

void main() {
  uint place = global_index() / width, column = global_index() % width;
  if (place >= count || rows[order[place]] >= size) return;
  uint row = rows[order[place]], target = row * width + column;
  if (COMBINING == Combining_Replace) {
    if (place + 1 == count || rows[order[place + 1]] != row)
      store_one(size_of(TYPE), target, update_at(place, column));
    return;
  }
  if (place > 0 && rows[order[place - 1]] == row) return;
  uvec2 value = size_of(TYPE) == 8 ? uvec2(output_words[2 * target], output_words[2 * target + 1])
                                   : decode(TYPE, uvec2(output_words[target], 0));
  for (; place < count && rows[order[place]] == row; ++place)
    value = combine(value, decode(TYPE, update_at(place, column)));
  store_one(size_of(TYPE), target, value);
}
