// One round of a merge sort of positions, which keeps only the best `count` of each *run*.
//
// A run stands for `span` neighbouring elements of a row. A thread takes one entry, and finds its place among
// `ways` runs by a binary search in each. In the first round, each element is a run by itself.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"

layout(constant_id = 2) const uint TYPE = 1;
layout(constant_id = 3) const bool LARGEST = true;

layout(push_constant) uniform Parameters { uint rows, length, count, span, ways, gives_int64; };

INPUT_TENSOR(1, source)
layout(binding = 2) readonly buffer Runs { uint runs[]; };

uvec2 value_at(uint row, uint position) {
  return decode(TYPE, source_one(size_of(TYPE), row * length + position));
}

bool ranks_below(uvec2 a, uvec2 b) { return !is_nan(TYPE, a) && (is_nan(TYPE, b) || is_less(TYPE, a, b)); }

void main() {
  uint pitch = min(span, count), run_count = ceil_div(length, span);
  uint entry = global_index() % pitch, run = global_index() / pitch % run_count,
       row = global_index() / pitch / run_count;
  if (row >= rows || run * span + entry >= length) return;
  uint position = span == 1 ? run : runs[global_index()];
  uvec2 value = value_at(row, position);

  uint place = entry, first = run / ways * ways;
  for (uint other = first; other < min(first + ways, run_count) && place < count; ++other) {
    uint low = 0, high = other == run ? 0 : min(pitch, length - other * span);
    while (low < high) {
      uint middle = (low + high) / 2;
      uvec2 rival = value_at(row, span == 1 ? other : runs[(row * run_count + other) * pitch + middle]);
      bool wins = LARGEST ? ranks_below(value, rival) : ranks_below(rival, value);
      bool loses = LARGEST ? ranks_below(rival, value) : ranks_below(value, rival);
      if (wins || (!loses && other < run)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low;
  }
  if (place >= count) return;
  uint target = (row * ceil_div(run_count, ways) + run / ways) * min(span * ways, count) + place;
  if (gives_int64 != 0) {
    output_pairs[target] = uvec2(position, 0);
  } else {
    output_words[target] = position;
  }
}
