// Float functions that are accurate over the whole range. Vulkan's own may be coarse, or undefined
// for large arguments, and a driver may assume that no NaN exists unless its bits are tested.

const uint SIGN_BIT = 0x80000000u;
const float LARGEST_FLOAT = 3.402823466e38;
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

uint magnitude_bits(float x) { return floatBitsToUint(x) & ~SIGN_BIT; }
bool is_nan(float x) { return magnitude_bits(x) > 0x7F800000u; }
bool is_finite(float x) { return magnitude_bits(x) < 0x7F800000u; }
bool is_normal(float x) { return is_finite(x) && magnitude_bits(x) >= 0x00800000u; }
float with_sign_of(float x, float sign) {
  return uintBitsToFloat(magnitude_bits(x) | (floatBitsToUint(sign) & SIGN_BIT));
}
float keep_nan(float x, float result) { return is_nan(x) ? x : result; }

// A device may take a subnormal float for zero, so what must tell the two apart goes by the bits.
bool is_ordinary(float x) { return magnitude_bits(x) - 1 < 0x7F7FFFFFu; }  // Finite, and not zero.
int order_of(float x) { return floatBitsToInt(x) < 0 ? -int(magnitude_bits(x)) : floatBitsToInt(x); }
bool is_below(float a, float b) { return order_of(a) < order_of(b) && !is_nan(a) && !is_nan(b); }

// The 24 significant bits and the biased exponent of an ordinary float. A subnormal one's is below 1.
int missing_bits(float x) { return max(23 - findMSB(magnitude_bits(x)), 0); }
uint mantissa_of(float x) { return (floatBitsToUint(x) << missing_bits(x) & 0x7FFFFF) | 0x800000; }
int exponent_of(float x) { return max(int(magnitude_bits(x) >> 23), 1) - missing_bits(x); }

// The reverse, to the nearest for a subnormal result.
float from_parts(uint mantissa, int exponent) {
  if (exponent > 254) return INFINITY;
  int lost = min(1 - exponent, 26);
  if (lost > 0) return uintBitsToFloat((mantissa + (1u << (lost - 1)) - 1 + (mantissa >> lost & 1)) >> lost);
  return uintBitsToFloat(uint((exponent - 1) << 23) + mantissa);
}

// Some drivers' roundEven takes ties away from zero. A sum with a large number has no room for a fraction.
vec4 round_small(vec4 x) {
  precise vec4 whole = (x + 12582912.0) - 12582912.0;
  return whole;
}

float round_even(float x) {
  precise float size = (abs(x) + 8388608.0) - 8388608.0;
  return abs(x) < 8388608.0 ? with_sign_of(size, x) : x;
}

// Correctly rounded, where the device's own division may be 2.5 units off and so miss a tie. The
// estimate's remainder is small, so 32-bit arithmetic that wraps gives it exactly.
float divide(float x, float y) {
  int a = int(mantissa_of(x)), b = int(mantissa_of(y));
  int shift = a < b ? 24 : 23;
  int digits = int(float(a) / float(b) * float(1 << shift));
  digits += int(round(float((a << shift) - digits * b) / float(b)));
  int twice_remainder = 2 * ((a << shift) - digits * b);
  digits += int(twice_remainder > b) - int(twice_remainder < -b);
  int exponent = exponent_of(x) - exponent_of(y) + 150 - shift;
  uint sign = (floatBitsToUint(x) ^ floatBitsToUint(y)) & SIGN_BIT;
  if (is_ordinary(x) && is_ordinary(y))
    return uintBitsToFloat(floatBitsToUint(from_parts(digits, exponent)) | sign);
  return (is_ordinary(x) ? with_sign_of(1.0, x) : x) / (is_ordinary(y) ? with_sign_of(1.0, y) : y);
}

// C's fmod, exactly, by long division of the mantissas.
float remainder_of(float x, float y) {
  if (!is_finite(x) || is_nan(y) || magnitude_bits(y) == 0) return NAN;
  if (magnitude_bits(x) < magnitude_bits(y)) return x;
  uint rest = mantissa_of(x) % mantissa_of(y);
  for (int gap = exponent_of(x) - exponent_of(y); gap > 0; gap -= 8) {
    rest = (rest << min(gap, 8)) % mantissa_of(y);
  }
  int missing = 23 - findMSB(rest);
  return with_sign_of(rest == 0 ? 0.0 : from_parts(rest << missing, exponent_of(y) - missing), x);
}

// For x <= 0, or NaN.
float decay(float x) { return keep_nan(x, x < -87.3 ? 0.0 : exp(x)); }
vec4 decay(vec4 x) { return vec4(decay(x.x), decay(x.y), decay(x.z), decay(x.w)); }

float exponential(float x) {
  // A subnormal result is put together from its bits. The factor is 2^149 / e^64.
  if (x < -104.0) return 0.0;
  if (x < -87.3) return uintBitsToFloat(uint(round_even(exp(x + 64.0) * 1.14451770e+17)));
  return x > 88.72283 ? INFINITY : decay(x);
}

float square_root(float x) {
  if (order_of(x) < 0) return NAN;
  if (is_normal(x)) return sqrt(x);
  return is_ordinary(x) ? sqrt(float(2 * magnitude_bits(x))) * exp2(-75.0) : x;
}

float logarithm(float x) {
  if (order_of(x) < 0) return NAN;
  if (!is_ordinary(x)) return is_finite(x) ? -INFINITY : x;
  bool high = mantissa_of(x) > 0xB504F3;  // The square root of 2.
  float m = float(mantissa_of(x)) * (high ? exp2(-24.0) : exp2(-23.0));
  // log(m) = 2 atanh(s)
  float s = (m - 1.0) / (m + 1.0), z = s * s;
  float series = 2.0 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9))));
  return float(exponent_of(x) - 127 + int(high)) * 0.693147181 + s * series;
}

// |x| modulo pi/2, from -pi/4 to pi/4, and the quadrant, for any finite |x| from 0.5 (Payne and Hanek). Only
// 96 bits of 2/pi matter: earlier ones give whole turns, and later ones nothing that a float can hold.
float reduce_angle(float x, out int quadrant) {
  const uint TWO_OVER_PI[8] = {0,           0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u,
                               0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu};
  int first = clamp(exponent_of(x) - 120, 0, 134);
  uvec3 window, high, low;
  UNROLL for (int i = 0; i < 3; ++i) {
    window[i] =
        TWO_OVER_PI[first / 32 + i] << first % 32 | TWO_OVER_PI[first / 32 + i + 1] >> 1 >> (31 - first % 32);
  }
  umulExtended(window, uvec3(mantissa_of(x)), high, low);
  uint carry, bottom = uaddCarry(low.y, high.z, carry), top = low.x + high.y + carry;
  quadrant = int((top + 0x20000000u) >> 30);
  return (float(int(top << 2 | bottom >> 30)) + float(bottom << 2) * exp2(-32.0)) *
         (1.570796327 * exp2(-32.0));
}

// sin(x + quarters * pi/2), for 0 or 1 quarter.
float sine(float x, int quarters) {
  if (!is_finite(x)) return NAN;
  if (!is_normal(x)) return quarters == 0 ? x : 1.0;
  int quadrant = 0;
  float r = abs(x) < 0.5 ? abs(x) : reduce_angle(x, quadrant);
  quadrant += quarters == 0 && x < 0.0 ? 2 : quarters;
  float z = r * r;
  float odd = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
  float even = 1.0 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320 - z / 3628800))));
  float value = (quadrant & 1) == 0 ? odd : even;
  return (quadrant & 2) == 0 ? value : -value;
}

float power(float x, float y) {
  if (magnitude_bits(y) == 0 || floatBitsToUint(x) == floatBitsToUint(1.0)) return 1.0;
  if (is_nan(x) || is_nan(y)) return NAN;
  bool whole = y == trunc(y);
  if (whole && abs(y) <= 32.0) {
    float result = 1.0, square = x;
    UNROLL for (int bit = 0; bit < 6; ++bit) {
      if ((int(abs(y)) >> bit & 1) != 0) result *= square;
      square *= square;
    }
    return y < 0.0 ? divide(1.0, result) : result;
  }
  if (order_of(x) < 0 && is_finite(x) && !whole) return NAN;
  float size = abs(x) == 1.0 ? 1.0 : exponential(y * logarithm(uintBitsToFloat(magnitude_bits(x))));
  return whole && is_finite(y) && fract(y * 0.5) != 0.0 ? with_sign_of(size, x) : size;
}

float sigmoid(float x) {
  float e = decay(-abs(x));
  return (x < 0.0 ? e : 1.0) / (1.0 + e);
}

float hyperbolic_tangent(float x) {
  float z = x * x, e = decay(-2.0 * abs(x));
  float series = x + x * z * (-1.0 / 3 + z * (2.0 / 15 + z * (-17.0 / 315 + z * (62.0 / 2835))));
  return abs(x) < 0.25 ? series : with_sign_of((1.0 - e) / (1.0 + e), x);
}

// 1 - erf(|x|) within 1.5e-7: Abramowitz and Stegun, formula 7.1.26.
float erf_tail(float x) {
  float t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
  float sum = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  return t * sum * decay(-x * x);
}

float erf(float x) {
  float z = x * x;
  float series = 1.0 + z * (-1.0 / 3 + z * (0.1 + z * (-1.0 / 42 + z * (1.0 / 216 - z / 1320))));
  return abs(x) < 0.5 ? 1.128379167 * x * series : with_sign_of(1.0 - erf_tail(x), x);
}

float gelu(float x) {
  float tail = 0.5 * erf_tail(x * 0.707106781);
  return x * (x < 0.0 ? tail : 1.0 - tail);
}

float gelu_tanh(float x) { return x * sigmoid(1.595769122 * (x + 0.044715 * x * x * x)); }
float silu(float x) { return x * sigmoid(x); }
float hard_swish(float x) { return x * clamp(x / 6.0 + 0.5, 0.0, 1.0); }

// To the nearest float16, or the even one, which packHalf2x16 need not choose. A sum with a large enough
// number has no room for the other bits.
float round_to_float16(float x) {
  float large =
      uintBitsToFloat(clamp(floatBitsToUint(x) & 0x7F800000u, 0x38800000u, 0x47800000u) + (13 << 23));
  precise float size = (abs(x) + large) - large;
  return with_sign_of(magnitude_bits(x) - 0x477FF000u <= 0x7F800000u - 0x477FF000u ? INFINITY : size, x);
}

// SwiftShader packs an infinity as NaN.
uint to_float16(float x) {
  float rounded = round_to_float16(x);
  return magnitude_bits(rounded) == 0x7F800000u ? floatBitsToUint(rounded) >> 16 & 0xFC00
                                                : packHalf2x16(vec2(rounded, 0));
}
float from_float16(uint bits) { return unpackHalf2x16(bits).x; }

bvec4 finite_lanes(vec4 v) { return lessThan(floatBitsToUint(v) & ~SIGN_BIT, uvec4(0x7F800000u)); }

uint to_bfloat16(float x) {
  uint bits = floatBitsToUint(x);
  return is_nan(x) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Kahan's sum, whose error does not grow with the number of terms.
void add_compensated(inout float sum, inout float excess, float term) {
  precise float corrected = term - excess;
  precise float total = sum + corrected;
  precise float lost = (total - sum) - corrected;
  excess = is_finite(total) ? lost : 0.0;
  sum = total;
}
