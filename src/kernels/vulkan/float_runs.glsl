// Runs of up to four floats. With VECTOR, which the including shader declares, every run is whole
// and aligned.

// Declares NAME_run(first, count, filler).
#define FLOAT_INPUT(slot, name)                                                        \
  layout(binding = slot) readonly buffer name##_as_floats { float name##_floats[]; };  \
  layout(binding = slot) readonly buffer name##_as_vectors { vec4 name##_vectors[]; }; \
  vec4 name##_run(uint first, uint count, float filler) {                              \
    if (VECTOR) return name##_vectors[first / 4];                                      \
    vec4 run = vec4(filler);                                                           \
    UNROLL for (uint i = 0; i < 4; ++i) {                                              \
      if (i < count) run[i] = name##_floats[first + i];                                \
    }                                                                                  \
    return run;                                                                        \
  }

#define FLOAT_OUTPUT                                                                 \
  layout(binding = 0) writeonly buffer output_as_floats { float output_floats[]; };  \
  layout(binding = 0) writeonly buffer output_as_vectors { vec4 output_vectors[]; }; \
  void store_run(uint first, uint count, vec4 run) {                                 \
    if (VECTOR) {                                                                    \
      output_vectors[first / 4] = run;                                               \
      return;                                                                        \
    }                                                                                \
    UNROLL for (uint i = 0; i < 4; ++i) {                                            \
      if (i < count) output_floats[first + i] = run[i];                              \
    }                                                                                \
  }
