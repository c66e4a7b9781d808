// Reads weights that stay packed. They lie in panels of 16 columns, and one fetch serves a quad of
// four columns:
//   weights      [panel, word along the depth, column]
//   scales       [panel, group, column], float32, or float16 with HALF_SCALES
//   zero points  [panel, group, column], bytes or float32
// With TEXTURE, the first two are images instead, with a texel for each quad along x.
// An octet is eight values along the depth: one word of 4 bits, or two of 8. Values 2i and 2i + 1 of
// a word are 16 bits apart, so that one mask yields a pair of float16.
//
// The shader's parameters give `group_shift`, the logarithm of the group size, and `value_mask`,
// 2^BITS - 1. Were that a constant, masking and setting an exponent would be two instructions.

#ifdef TEXTURE
layout(binding = 8) uniform utexture2D weights;
layout(binding = 9) uniform utexture2D scales;
#else
layout(binding = 4) readonly buffer Weights { uvec4 weights[]; };
INPUT_TENSOR(5, scales)
#endif
INPUT_TENSOR(6, zero_points)

const uint OCTET_WORDS = BITS / 4;
const float MIDDLE = BITS == 4 ? 8.0 : 128.0;

struct Octets {  // One of each column of a quad.
  uvec4 low, high;
  uvec4 scale_bits, zero_bits;
};

Octets fetch_octets(uint quad, uint octet) {
  uint group_count = ((depth - 1) >> group_shift) + 1, octets = group_count << (group_shift - 3);
  uint group = (quad / 4 * group_count + (octet >> (group_shift - 3))) * 4 + quad % 4;
  Octets result;
#ifdef TEXTURE
  result.low = texelFetch(weights, ivec2(quad, octet * OCTET_WORDS), 0);
  result.high = BITS == 8 ? texelFetch(weights, ivec2(quad, 2 * octet + 1), 0) : uvec4(0);
  result.scale_bits = texelFetch(scales, ivec2(quad, octet >> (group_shift - 3)), 0);
#else
  uint word = (quad / 4 * octets + octet) * OCTET_WORDS * 4 + quad % 4;
  result.low = weights[word];
  result.high = BITS == 8 ? weights[word + 4] : uvec4(0);
  result.scale_bits = HALF_SCALES ? scales_pairs[group].xyxy : scales_quads[group];
#endif
  result.zero_bits = uvec4(0);
  if (ZERO_POINTS == ZeroPoints_Bytes) result.zero_bits.x = zero_points_words[group];
  if (ZERO_POINTS == ZeroPoints_Floats) result.zero_bits = zero_points_quads[group];
  return result;
}

vec4 scales_of(Octets octets) {
  return HALF_SCALES ? widen_four(DType_F16, octets.scale_bits.xy) : uintBitsToFloat(octets.scale_bits);
}

// The zero points less MIDDLE.
vec4 zero_offsets(Octets octets) {
  if (ZERO_POINTS == ZeroPoints_Absent) return vec4(0);
  if (ZERO_POINTS == ZeroPoints_Floats) return uintBitsToFloat(octets.zero_bits) - MIDDLE;
  precise vec4 offsets =
      uintBitsToFloat(unpack_bytes(octets.zero_bits.x) | 0x4B000000u) - (8388608.0 + MIDDLE);
  return offsets;
}

uvec4 word_of_pair(Octets octets, uint pair) { return BITS == 8 && pair >= 2 ? octets.high : octets.low; }
uint shift_of_pair(uint pair) { return pair * BITS % 16; }

// Value k of each column, less MIDDLE. Giving the bits an exponent where they lie is faster than
// shifting and converting them.
vec4 centred_values(Octets octets, uint k) {
  uint shift = shift_of_pair(k / 2);
  uvec4 bits = word_of_pair(octets, k / 2) >> k % 2 * 16 & value_mask << shift;
  uint exponent = (150 - shift) << 23;
  precise vec4 values = uintBitsToFloat(bits | exponent) - (uintBitsToFloat(exponent) + MIDDLE);
  return values;
}

#ifdef HALF
// The eight weights of column `c` as float16, with their scale.
uvec4 half_values(Octets octets, uint c) {
  float offset = zero_offsets(octets)[c];
  uvec4 pairs;
  UNROLL for (uint pair = 0; pair < 4; ++pair) {
    // In the mantissa of 1024 a whole number adds itself, as it does 4 bits higher in that of 64.
    uint shift = shift_of_pair(pair), place = shift % 8;
    uint bits = word_of_pair(octets, pair)[c] >> (shift - place) & value_mask * 0x10001u << place;
    uint exponents = (25 - place) * 0x4000400u;
    float whole_zero = MIDDLE + (ZERO_POINTS == ZeroPoints_Bytes ? offset : 0.0);
    precise f16vec2 values = unpackFloat2x16(bits | exponents) - float16_t(float(1024 >> place) + whole_zero);
    if (ZERO_POINTS == ZeroPoints_Floats) values -= float16_t(offset);
    pairs[pair] = packFloat2x16(values * (HALF_SCALES ? unpackFloat2x16(octets.scale_bits[c / 2])[c % 2]
                                                      : float16_t(scales_of(octets)[c])));
  }
  return pairs;
}
#endif
