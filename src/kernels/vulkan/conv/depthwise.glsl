// The operands of the depthwise shaders, which declare SOURCE_TYPE, `input_flip` and `input_zero`.

INPUT_TENSOR(3, source)
INPUT_TENSOR(4, weights)  // [taps, channels]: float32, or int32 less the zero point.

#ifdef INTEGER
const uint BYTES = 1;
Sums input_values(uvec4 bits) { return ivec4(bits ^ input_flip) - input_zero; }
Sums weight_values(uvec4 bits) { return ivec4(bits); }
#else
const uint BYTES = SOURCE_TYPE == DType_F32 ? 4 : 2;
Sums input_values(uvec4 bits) {
  if (BYTES == 4) return uintBitsToFloat(bits);
  vec4 values;
  UNROLL for (uint i = 0; i < 4; ++i) values[i] = widen_pair(SOURCE_TYPE, bits[i]).x;
  return values;
}
Sums weight_values(uvec4 bits) { return uintBitsToFloat(bits); }
#endif

// Each of four neighbouring channels, in the low bits of a word.
uvec4 source_bits(uint quad) {
  if (BYTES == 2) return source_pairs[quad].xxyy >> uvec4(0, 16, 0, 16);
  return BYTES == 4 ? source_quads[quad] : unpack_bytes(source_words[quad]);
}
