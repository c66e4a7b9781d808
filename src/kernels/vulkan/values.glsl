// A value of any type in a uvec2: a float as float32 bits in x, an integer extended to 64 bits.
// Types are specialization constants, so the driver drops the branches and the unused high words.

bool is_float(uint type) { return type == DType_F32 || type == DType_F16 || type == DType_BF16; }

bool is_signed(uint type) {
  return type == DType_I8 || type == DType_I16 || type == DType_I32 || type == DType_I64;
}

uint size_of(uint type) {
  if (type == DType_I64 || type == DType_U64) return 8;
  if (type == DType_F32 || type == DType_I32 || type == DType_U32) return 4;
  return type == DType_U8 || type == DType_I8 || type == DType_Bool ? 1 : 2;
}

float real(uvec2 value) { return uintBitsToFloat(value.x); }
uvec2 of_real(float x) { return uvec2(floatBitsToUint(x), 0); }
uvec2 of_bool(bool x) { return uvec2(x ? 1 : 0, 0); }

// Cuts an integer to its type's width.
uvec2 wrap(uint type, uvec2 value) {
  if (type == DType_Bool) return of_bool(value != uvec2(0));
  if (size_of(type) == 8) return value;
  int bits = int(size_of(type)) * 8;
  if (!is_signed(type)) return uvec2(bits == 32 ? value.x : bitfieldExtract(value.x, 0, bits), 0);
  int low = bits == 32 ? int(value.x) : bitfieldExtract(int(value.x), 0, bits);
  return uvec2(low, low >> 31);
}

uvec2 decode(uint type, uvec2 bits) {
  if (type == DType_F16) return of_real(from_float16(bits.x));
  if (type == DType_BF16) return uvec2(bits.x << 16, 0);
  return type == DType_F32 ? bits : wrap(type, bits);
}

uvec2 encode(uint type, uvec2 value) {
  if (type == DType_F16) return uvec2(to_float16(real(value)), 0);
  return type == DType_BF16 ? uvec2(to_bfloat16(real(value)), 0) : value;
}

uvec2 add64(uvec2 a, uvec2 b) { return a + b + uvec2(0, a.x + b.x < a.x ? 1 : 0); }
uvec2 negate64(uvec2 a) { return add64(~a, uvec2(1, 0)); }

uvec2 multiply64(uvec2 a, uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

bool is_negative(uint type, uvec2 a) { return is_signed(type) && int(a.y) < 0; }
uvec2 magnitude(uint type, uvec2 a) { return is_negative(type, a) ? negate64(a) : a; }

bool is_less64(uint type, uvec2 a, uvec2 b) {
  if (a.y == b.y) return a.x < b.x;
  return is_signed(type) ? int(a.y) < int(b.y) : a.y < b.y;
}

// The truncated quotient in xy and the remainder in zw; zeros for a zero divisor. Unless
// `wide`, both magnitudes fit 32 bits.
uvec4 divide64(uint type, uvec2 a, uvec2 b, bool wide) {
  if (b == uvec2(0)) return uvec4(0);
  uvec2 result = magnitude(type, a), divisor = magnitude(type, b), rest = uvec2(0);
  if (!wide || (result.y | divisor.y) == 0) {
    rest.x = result.x % divisor.x;
    result.x /= divisor.x;
  } else {
    ROLLED for (int bit = 0; bit < 64; ++bit) {
      rest = rest << 1 | uvec2(result.y, rest.x) >> 31;
      result = result << 1 | uvec2(0, result.x >> 31);
      if (!is_less64(DType_U64, rest, divisor)) {
        rest = add64(rest, negate64(divisor));
        result.x |= 1;
      }
    }
  }
  return uvec4(is_negative(type, a) != is_negative(type, b) ? negate64(result) : result,
               is_negative(type, a) ? negate64(rest) : rest);
}

float integer_to_float(uint type, uvec2 a) {
  if (size_of(type) < 8) return is_signed(type) ? float(int(a.x)) : float(a.x);
  uvec2 size = magnitude(type, a);
  float result = float(size.x);
  if (size.y != 0) {
    // The top 32 bits, with any lower one kept in the last, round as the whole would.
    int spare = 31 - findMSB(size.y);
    uint top = size.y << spare | size.x >> 1 >> (31 - spare) | uint(size.x << spare != 0);
    result = float(top) * uintBitsToFloat((159 - spare) << 23);
  }
  return is_negative(type, a) ? -result : result;
}

uint value_bits(uint type) { return type == DType_Bool ? 1 : size_of(type) * 8 - uint(is_signed(type)); }

uvec2 highest_of(uint type) {
  if (is_float(type)) return of_real(INFINITY);
  uint bits = value_bits(type);
  return bits > 32 ? uvec2(~0u, ~0u >> (64 - bits)) : uvec2(~0u >> (32 - bits), 0);
}

uvec2 lowest_of(uint type) {
  return is_float(type) ? of_real(-INFINITY) : is_signed(type) ? ~highest_of(type) : uvec2(0);
}

// Truncates and saturates, with NaN as 0.
uvec2 float_to_integer(uint type, float x) {
  if (type == DType_Bool) return of_bool(magnitude_bits(x) != 0);
  if (is_nan(x) || (x < 0.0 && !is_signed(type))) return uvec2(0);
  uint bits = value_bits(type);
  if (abs(x) >= uintBitsToFloat((127 + bits) << 23)) return x < 0.0 ? lowest_of(type) : highest_of(type);
  float high = bits > 32 ? floor(abs(x) * exp2(-32.0)) : 0.0;
  uvec2 size = uvec2(abs(x) - high * exp2(32.0), high);
  return x < 0.0 ? negate64(size) : size;
}

uvec2 convert(uint from, uint to, uvec2 a) {
  if (!is_float(to)) return is_float(from) ? float_to_integer(to, real(a)) : wrap(to, a);
  float x = is_float(from) ? real(a) : integer_to_float(from, a);
  return to == DType_F16 ? of_real(round_to_float16(x)) : decode(to, encode(to, of_real(x)));
}

uvec2 quantize(uint type, float x, float scale, float zero_point) {
  float level = round_even(divide(x, scale)) + zero_point;
  return float_to_integer(type, is_nan(level) ? -INFINITY : level);
}

uvec2 dequantize(uint type, uvec2 level, float scale, float zero_point) {
  precise float product = (integer_to_float(type, level) - zero_point) * scale;
  return of_real(product);
}

bool is_nan(uint type, uvec2 a) { return is_float(type) && is_nan(real(a)); }

bool is_less(uint type, uvec2 a, uvec2 b) {
  return is_float(type) ? is_below(real(a), real(b)) : is_less64(type, a, b);
}

bool is_equal(uint type, uvec2 a, uvec2 b) {
  return is_float(type) ? !is_nan(type, a) && (a.x == b.x || (a.x | b.x) << 1 == 0) : a == b;
}

// Both keep a NaN.
uvec2 larger(uint type, uvec2 a, uvec2 b) { return is_nan(type, b) || is_less(type, a, b) ? b : a; }
uvec2 smaller(uint type, uvec2 a, uvec2 b) { return is_nan(type, b) || is_less(type, b, a) ? b : a; }
