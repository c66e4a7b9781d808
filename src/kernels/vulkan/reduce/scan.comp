// Running totals along the middle axis of [outer, length, inner]. A thread takes one part of a line.
// A long line takes three rounds: the parts' totals, a scan of those, and the parts again from what precedes
// each.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"

layout(constant_id = 2) const uint TYPE = 1;
layout(constant_id = 3) const uint SCANNING = 0;

layout(push_constant) uniform Parameters { uint count, length, inner, part_length, parts, gives_totals; };

INPUT_TENSOR(1, source)
INPUT_TENSOR(2, totals)  // Of the parts, already scanned.

uvec2 combine(uvec2 a, uvec2 b) {
  if (SCANNING == Scanning_Product) return is_float(TYPE) ? of_real(real(a) * real(b)) : multiply64(a, b);
  if (SCANNING == Scanning_Sum) return is_float(TYPE) ? of_real(real(a) + real(b)) : add64(a, b);
  float high = real(larger(TYPE, a, b)), low = real(smaller(TYPE, a, b));
  if (!is_finite(high)) return of_real(high);
  float small = exponential(low - high);
  precise float sum = 1.0 + small, lost = small - (sum - 1.0);
  return of_real(high + (logarithm(sum) + lost / sum));
}

void main() {
  uint index = global_index();
  if (index >= count) return;
  uint part = index / inner % parts, begin = part * part_length;
  uint at = (index / inner / parts * length + begin) * inner + index % inner;
  bool carries = gives_totals == 0 && part > 0;
  uvec2 total = carries ? totals_one(size_of(TYPE), index - inner) : uvec2(0);
  for (uint i = 0; i < min(part_length, length - begin); ++i, at += inner) {
    uvec2 next = source_one(size_of(TYPE), at);
    total = i > 0 || carries ? combine(total, next) : next;
    if (gives_totals == 0) store_one(size_of(TYPE), at, total);
  }
  if (gives_totals != 0) store_one(size_of(TYPE), index, total);
}
