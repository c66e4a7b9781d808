// Float16 and bfloat16, two to a word. It needs math.glsl. Narrowing rounds to nearest even.
#ifndef HALVES_GLSL
#define HALVES_GLSL

// What the matrix units multiply.
#ifdef BFLOAT
#define Half bfloat16_t
const uint HALF_TYPE = DType_BF16;
#else
#define Half float16_t
const uint HALF_TYPE = DType_F16;
#endif

vec2 widen_pair(uint type, uint word) {
  return type == DType_F16 ? unpackHalf2x16(word) : uintBitsToFloat(uvec2(word << 16, word & 0xFFFF0000u));
}

vec4 widen_four(uint type, uvec2 words) { return vec4(widen_pair(type, words.x), widen_pair(type, words.y)); }

uint narrow_pair(uint type, vec2 pair) {
  if (type == DType_BF16) return to_bfloat16(pair.x) | to_bfloat16(pair.y) << 16;
#if defined(MATRIX) && !defined(INTEGER)
  return packFloat2x16(f16vec2(pair));
#else
  return to_float16(pair.x) | to_float16(pair.y) << 16;
#endif
}

uvec2 narrow_four(uint type, vec4 run) { return uvec2(narrow_pair(type, run.xy), narrow_pair(type, run.zw)); }

uvec2 to_halves(uvec4 floats) { return narrow_four(HALF_TYPE, uintBitsToFloat(floats)); }

#endif
