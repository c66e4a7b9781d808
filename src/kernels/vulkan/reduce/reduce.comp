// Reduces the middle axis of [outer, length, inner]. Several lanes share each result. A long axis
// is cut into parts, whose partial results a second dispatch reduces.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"
// After the values that it uses.
#include "conversions.glsl"

layout(constant_id = 5) const uint REDUCTION = 0;

layout(push_constant) uniform Parameters {
  uint outer, length, inner;
  uint lanes;          // A power of two.
  uint parts;          // If above 1, the output is [outer, parts, inner] of Partial.
  uint from_partials;  // Whether the input is such an output.
  uint total_length;
  Conversions conversions;
};

INPUT_TENSOR(1, source)

#define Partial uvec4  // A value in xy, its position in z.
const uint NOWHERE = ~0u;
const bool ADDS = REDUCTION == Reduction_Sum || REDUCTION == Reduction_Mean;
const bool SEEKS_LARGEST = REDUCTION == Reduction_Max || REDUCTION == Reduction_ArgMax;
const bool GIVES_POSITION = REDUCTION == Reduction_ArgMax || REDUCTION == Reduction_ArgMin;

shared Partial exchange[THREADS];

Partial identity() {
  if (ADDS) return Partial(0);
  if (REDUCTION == Reduction_Product) return Partial(is_float(TYPE) ? floatBitsToUint(1.0) : 1, 0, 0, 0);
  return Partial(SEEKS_LARGEST ? lowest_of(TYPE) : highest_of(TYPE), NOWHERE, 0);
}

bool beats(uvec2 a, uvec2 b) {
  if (is_nan(TYPE, a)) return !is_nan(TYPE, b);
  return SEEKS_LARGEST ? is_less(TYPE, b, a) : is_less(TYPE, a, b);
}

Partial combine(Partial a, Partial b) {
  if (ADDS) {
    a.xy = is_float(TYPE) ? of_real(real(a.xy) + real(b.xy)) : add64(a.xy, b.xy);
  } else if (REDUCTION == Reduction_Product) {
    a.xy = is_float(TYPE) ? of_real(real(a.xy) * real(b.xy)) : multiply64(a.xy, b.xy);
  } else if (beats(b.xy, a.xy) || (GIVES_POSITION && b.z < a.z && !beats(a.xy, b.xy))) {
    a = b;
  }
  return a;
}

uvec2 finished(uvec2 value) {
  if (REDUCTION == Reduction_Mean) {
    value = is_float(TYPE)
                ? of_real(total_length == 0 ? NAN : divide(real(value), float(total_length)))
                : divide64(is_signed(TYPE) ? DType_I64 : DType_U64, value, uvec2(total_length, 0), true).xy;
  }
  return to_target(conversions, value);
}

void main() {
  // Neighbouring threads read neighbouring elements.
  uint thread = thread_index(), results = THREADS / lanes;
  uint lane_stride = inner == 1 ? 1 : results;
  uint lane = thread / lane_stride % lanes;
  uint result = group_index() * results + (inner == 1 ? thread / lanes : thread % results);
  bool in_range = result < outer * parts * inner;

  uint part_length = ceil_div(length, parts);
  uint begin = result / inner % parts * part_length;
  uint end = in_range ? min(begin + part_length, length) : 0;
  uint first = result / inner / parts * length * inner + result % inner;

  Partial mine = identity();
  float excess = 0.0;
  for (uint i = begin + lane; i < end; i += lanes) {
    uint at = first + i * inner;
    Partial next = from_partials != 0
                       ? source_quads[at]
                       : Partial(from_source(conversions, source_one(size_of(SOURCE_TYPE), at)), i, 0);
    if (ADDS && is_float(TYPE)) {
      float sum = real(mine.xy);
      add_compensated(sum, excess, real(next.xy));
      mine.xy = of_real(sum);
    } else {
      mine = combine(mine, next);
    }
  }

  for (uint width = lanes / 2; width > 0; width /= 2) {
    if (lane >= width && lane < 2 * width) exchange[thread] = mine;
    barrier();
    if (lane < width) mine = combine(mine, exchange[thread + width * lane_stride]);
  }

  if (lane != 0 || !in_range) return;
  if (parts > 1) {
    output_quads[result] = mine;
  } else if (GIVES_POSITION) {
    store_one(8, result, uvec2(mine.z == NOWHERE ? 0 : mine.z, 0));
  } else {
    store_one(size_of(TARGET_TYPE), result, finished(mine.xy));
  }
}
