// Runs of up to four floats. With VECTOR, which the including shader declares, every run is whole
// and aligned. A tensor's `type` is that of its storage: float32, float16 or bfloat16.
#include "halves.glsl"

// Declares NAME_at(index) and NAME_run(first, count, filler).
#define TYPED_INPUT(slot, name, type)                                                  \
  layout(binding = slot) readonly buffer name##_as_floats { float name##_floats[]; };  \
  layout(binding = slot) readonly buffer name##_as_vectors { vec4 name##_vectors[]; }; \
  layout(binding = slot) readonly buffer name##_as_twos { uint name##_twos[]; };       \
  layout(binding = slot) readonly buffer name##_as_fours { uvec2 name##_fours[]; };    \
  float name##_at(uint index) {                                                        \
    if (type == DType_F32) return name##_floats[index];                                \
    return widen_pair(type, name##_twos[index / 2] >> index % 2 * 16).x;               \
  }                                                                                    \
  vec4 name##_run(uint first, uint count, float filler) {                              \
    if (VECTOR && type == DType_F32) return name##_vectors[first / 4];                 \
    if (VECTOR) return widen_four(type, name##_fours[first / 4]);                      \
    vec4 run = vec4(filler);                                                           \
    UNROLL for (uint i = 0; i < 4; ++i) {                                              \
      if (i < count) run[i] = name##_at(first + i);                                    \
    }                                                                                  \
    return run;                                                                        \
  }

// A lone half is stored atomically, since another thread may own its neighbour.
#define TYPED_OUTPUT(type)                                                                 \
  layout(binding = 0) writeonly buffer output_as_floats { float output_floats[]; };        \
  layout(binding = 0) writeonly buffer output_as_vectors { vec4 output_vectors[]; };       \
  layout(binding = 0) buffer output_as_twos { uint output_twos[]; };                       \
  layout(binding = 0) writeonly buffer output_as_fours { uvec2 output_fours[]; };          \
  void store_run(uint first, uint count, vec4 run) {                                       \
    if (VECTOR) {                                                                          \
      if (type == DType_F32) output_vectors[first / 4] = run;                              \
      if (type != DType_F32) output_fours[first / 4] = narrow_four(type, run);             \
      return;                                                                              \
    }                                                                                      \
    UNROLL for (uint i = 0; i < 4; ++i) {                                                  \
      if (i >= count) continue;                                                            \
      if (type == DType_F32) {                                                             \
        output_floats[first + i] = run[i];                                                 \
        continue;                                                                          \
      }                                                                                    \
      uint shift = (first + i) % 2 * 16;                                                   \
      atomicAnd(output_twos[(first + i) / 2], ~(0xFFFFu << shift));                        \
      atomicOr(output_twos[(first + i) / 2], narrow_pair(type, vec2(run[i], 0)) << shift); \
    }                                                                                      \
  }

#define FLOAT_INPUT(slot, name) TYPED_INPUT(slot, name, DType_F32)
#define FLOAT_OUTPUT TYPED_OUTPUT(DType_F32)
