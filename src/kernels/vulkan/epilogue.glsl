// Turns the sums of four neighbouring channels into outputs. Bytes are handled as unsigned: flipping
// the top bit of an int8 adds 128, as the host has added to its zero point.

#include "epilogue_interface.h"
#include "halves.glsl"

struct Epilogue {
  uint bits;  // The activation is in the high half.
  float clamp_low, clamp_high;
  float before_scale, before_inverse_scale, residual_scale, output_inverse_scale;
  uint zero_points;
};

// Of four channels. Each group of a convolution starts a new entry.
struct Channels {
  vec4 scale, bias;
  ivec4 zero_point;  // Of the weights as int8.
};

layout(binding = 1) readonly buffer ChannelTable { Channels channel_table[]; };
INPUT_TENSOR(2, residual)

#ifdef INTEGER
#define Sums ivec4
#else
#define Sums vec4
#endif

uint bits_of(Epilogue e) { return FIXED_BITS == ~0u ? e.bits : FIXED_BITS; }
bool has(Epilogue e, uint bit) { return (bits_of(e) >> bit & 1) != 0; }

uint activation_of(Epilogue e) { return bits_of(e) >> 16; }

uint float_type(Epilogue e, uint half_bit, uint bfloat_bit) {
  return has(e, half_bit) ? DType_F16 : has(e, bfloat_bit) ? DType_BF16 : DType_F32;
}
uint residual_type(Epilogue e) { return float_type(e, EpilogueBit_HalfResidual, EpilogueBit_BfloatResidual); }
uint output_type(Epilogue e) { return float_type(e, EpilogueBit_HalfOutput, EpilogueBit_BfloatOutput); }

vec4 load_half_residual(uint type, uint index, uint count) {
  if (ALIGNED) return widen_four(type, residual_pairs[index / 4]);
  vec4 run;
  UNROLL for (uint i = 0; i < 4; ++i) run[i] =
      widen_pair(type, residual_one(2, index + min(i, count - 1)).x).x;
  return run;
}

vec4 load_residual(uint bytes, uint index, uint count, uint flip) {
  uvec2 bits[4];
  if (ALIGNED) {
    residual_four(bytes, index / 4, bits);
  } else {
    UNROLL for (uint i = 0; i < 4; ++i) bits[i] = residual_one(bytes, index + min(i, count - 1));
  }
  uvec4 words = uvec4(bits[0].x, bits[1].x, bits[2].x, bits[3].x);
  return bytes == 4 ? uintBitsToFloat(words) : uintBitsToFloat((words ^ flip) | 0x4B000000u) - 8388608.0;
}

void store_words(uint bytes, uint index, uint count, uvec4 words) {
  if (!ALIGNED) {
    for (uint i = 0; i < min(count, 4); ++i) store_one(bytes, index + i, uvec2(words[i], 0));
  } else if (bytes == 4) {
    output_quads[index / 4] = words;
  } else {
    output_words[index / 4] = pack_bytes(words);
  }
}

// The quantized value less its zero point.
vec4 to_steps(vec4 y, float inverse_scale, float zero_point) {
  return round_small(clamp(y * inverse_scale, -zero_point, 255.0 - zero_point));
}

// Within 3e-5 of the real one, which is less than 16-bit operands lose. A fit of the logit of the normal CDF.
float quick_gelu(float x) {
  float z = min(x * x, 50.0);
  return x / (1.0 + exp2(x * (-2.301121 + z * (-0.1067757 + z * 0.001014263))));
}

float activate(Epilogue e, float y) {
  if (activation_of(e) == Activation_Clamp) {
    float clamped = min(max(y, e.clamp_low), e.clamp_high);
#ifdef INTEGER
    return clamped;
#else
    return keep_nan(y, clamped);
#endif
  }
#ifdef HALF
  if (activation_of(e) == Activation_Gelu) return quick_gelu(y);
#else
  if (activation_of(e) == Activation_Gelu) return gelu(y);
#endif
  if (activation_of(e) == Activation_GeluTanh) return gelu_tanh(y);
  if (activation_of(e) == Activation_Silu) return silu(y);
  return activation_of(e) == Activation_HardSwish ? hard_swish(y) : y;
}

// Of a byte residual, its levels.
vec4 fetch_residual(Epilogue e, uint index, uint count) {
#ifdef INTEGER
  if (has(e, EpilogueBit_ByteResidual))
    return load_residual(1, index, count, has(e, EpilogueBit_SignedResidual) ? 128 : 0);
#endif
  if (has(e, EpilogueBit_FloatResidual)) return load_residual(4, index, count, 0);
  return residual_type(e) != DType_F32 ? load_half_residual(residual_type(e), index, count) : vec4(0);
}

// Stores the first `count` results, at most four, from output element `index` on.
void finish(Epilogue e, Channels channels, Sums sums, vec4 residual, uint index, uint count) {
#ifdef INTEGER
  if (has(e, EpilogueBit_RawSums)) {
    store_words(4, index, count, uvec4(sums));
    return;
  }
  vec4 zero_points = vec4(unpack_bytes(e.zero_points));
  vec4 y = vec4(sums) * channels.scale + channels.bias;
  if (has(e, EpilogueBit_RoundBeforeResidual)) {
    y = to_steps(y, e.before_inverse_scale, zero_points.x) * e.before_scale;
  }
  if (has(e, EpilogueBit_ByteResidual)) y += (residual - zero_points.y) * e.residual_scale;
#else
  vec4 y = fma(sums, channels.scale, channels.bias);
#endif
  if (has(e, EpilogueBit_FloatResidual) || residual_type(e) != DType_F32) y += residual;
  if (activation_of(e) != Activation_None) {
    UNROLL for (uint i = 0; i < 4; ++i) y[i] = activate(e, y[i]);
  }
#ifdef INTEGER
  if (has(e, EpilogueBit_ByteOutput)) {
    // Adding 2^23 to a small whole number leaves it in the low bits, faster than converting does.
    float offset = zero_points.z + (has(e, EpilogueBit_SignedOutput) ? 8388736.0 : 8388608.0);
    precise vec4 shifted = to_steps(y, e.output_inverse_scale, zero_points.z) + offset;
    store_words(1, index, count, floatBitsToUint(shifted));
    return;
  }
#endif
  if (output_type(e) == DType_F32) {
    store_words(4, index, count, floatBitsToUint(y));
    return;
  }
  uvec2 halves = narrow_four(output_type(e), y);
  if (ALIGNED) {
    output_pairs[index / 4] = halves;
  } else {
    store_words(2, index, count, halves.xxyy >> uvec4(0, 16, 0, 16));
  }
}

void finish(Epilogue e, Channels channels, Sums sums, uint index, uint count) {
  finish(e, channels, sums, fetch_residual(e, index, count), index, count);
}
