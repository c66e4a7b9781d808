// The operands of attention, and what becomes of a score before the softmax.
#include "attention_interface.h"
// These need that.
#include "float_runs.glsl"
#include "weighted_mean.glsl"

TYPED_OUTPUT(OUTPUT_TYPE)
TYPED_INPUT(1, q, Q_TYPE)
TYPED_INPUT(2, stored_k, KV_TYPE)
TYPED_INPUT(3, stored_v, KV_TYPE)

// `count` reaches to the end of the row's values, which is where an int8 row has its scale.
#define CACHE_RUN(name)                                                                        \
  vec4 name##_run(uint first, uint count, float filler) {                                      \
    if (KV_TYPE != DType_I8) return stored_##name##_run(first, count, filler);                 \
    ivec4 levels = ivec4(uvec4(stored_##name##_twos[first / 4]) << uvec4(24, 16, 8, 0)) >> 24; \
    return vec4(levels) * stored_##name##_floats[(first + count) / 4];                         \
  }
CACHE_RUN(k)
CACHE_RUN(v)

layout(binding = 4) readonly buffer Bias { float bias[]; };
layout(binding = 5) readonly buffer Mask { uint mask[]; };
layout(binding = 6) readonly buffer Spans { int spans[]; };
layout(binding = 7) readonly buffer Sinks { float sinks[]; };

// Of one sequence.
int position, keys, real_queries;

void read_span(uint batch) {
  position = int(most_keys) - int(queries), keys = int(most_keys), real_queries = int(queries);
  if (!HAS_SPANS) return;
  uint span = first_span + batch * span_stride;
  position = clamp(spans[span], -(1 << 29), 1 << 29);  // Adding a window must not overflow.
  keys = clamp(spans[span + 1], 0, keys);
  real_queries = min(spans[span + 2], real_queries);
}

// The keys from which, and before which, a query's window lies.
uint window_begin(uint query) { return clamp(position + int(query) - LEFT_WINDOW, 0, keys); }
uint window_end(uint query) { return clamp(position + int(query) + RIGHT_WINDOW + 1, 0, keys); }

bool is_in_window(uint query, uint key) {
  int ahead = int(key) - position - int(query);
  return int(key) < keys && int(query) < real_queries && ahead >= -LEFT_WINDOW && ahead <= RIGHT_WINDOW;
}

uint start_of(uvec4 strides, uint batch, uint head, uint row) {
  return batch * strides.x + head * strides.y + row * strides.z + strides.w;
}

// Caps, masks and biases a score. Returns whether the key counts.
bool finish_score(inout float score, uint batch, uint head, uint query, uint key) {
  if (SOFTCAP > 0.0) score = keep_nan(score, SOFTCAP * hyperbolic_tangent(score / SOFTCAP));
  if (MASK_KEY_STRIDE >= 0) {
    uint at = start_of(mask_layout, batch, head, query) + key * MASK_KEY_STRIDE;
    if (bitfieldExtract(mask[at / 4], int(at % 4 * 8), 8) == 0) {
      if (HIDES) return false;
      score = uintBitsToFloat(FILL_BITS);
    }
  }
  if (BIAS_KEY_STRIDE < 0) return true;
  float added = bias[start_of(bias_layout, batch, head, query) + key * BIAS_KEY_STRIDE];
  score += added;
  return !HIDES || floatBitsToUint(added) != MINUS_INFINITY_BITS;
}
