// One pass of the transform in kernels/fourier.h, over rows of `size` complex values. A thread writes one.
#version 450
#include "common.glsl"

layout(push_constant) uniform Parameters {
  uint pass, count, size, length, bins;
  uint first_frame, frames, samples, parts;
  float sign;  // -1 conjugates what is read and written, which inverts the transform.
  uint radix, stride;
};

layout(binding = 0) writeonly buffer Output { vec2 results[]; };
layout(binding = 1) readonly buffer Values { vec2 values[]; };
layout(binding = 1) readonly buffer Signals { float signals[]; };
// The roots, and then, if the size is not the length, the filter and the chirp.
layout(binding = 2) readonly buffer Tables { vec2 tables[]; };
layout(binding = 3) readonly buffer Starts { int starts[]; };
layout(binding = 4) readonly buffer Window { float window[]; };

const vec2 CONJUGATE = vec2(1, -1);

vec2 times(vec2 a, vec2 b) { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

vec2 read(uint frame, uint i) {
  uint position = uint(starts[frame % frames]) + i;
  if (i >= length || position >= samples) return vec2(0);
  uint at = (frame / frames * samples + position) * parts;
  vec2 value = vec2(signals[at], parts == 2 ? signals[at + 1] * sign : 0.0) * window[i];
  return size == length ? value : times(value, tables[2 * size + i]);
}

vec2 stage(uint row, uint i) {
  uint part = size / radix, k = i / stride % radix, first = i / (stride * radix) * stride;
  uint at = row * size + first + i % stride;
  vec2 sum = values[at];
  for (uint j = 1; j < radix; ++j) sum += times(values[at + j * part], tables[j * k % radix * part]);
  return times(sum, tables[first * k]);
}

void main() {
  uint index = global_index();
  if (index >= count) return;
  if (pass == FourierPass_Read) {
    results[index] = read(first_frame + index / size, index % size);
  } else if (pass == FourierPass_Stage) {
    results[index] = stage(index / size, index % size);
  } else if (pass == FourierPass_Filter) {
    results[index] = times(values[index], tables[size + index % size]) * CONJUGATE;
  } else {
    vec2 value = values[index / bins * size + index % bins];
    if (size != length) value = times(value * CONJUGATE, tables[2 * size + index % bins]);
    results[first_frame * bins + index] = value * vec2(1, sign);
  }
}
