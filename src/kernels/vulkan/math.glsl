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

// The 24 significant bits and the biased exponent of a normal float.
uint mantissa_of(float x) { return (floatBitsToUint(x) & 0x7FFFFF) | 0x800000; }
int exponent_of(float x) { return int(magnitude_bits(x) >> 23); }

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
  if (!is_normal(x) || !is_normal(y) || exponent < 1 || exponent > 254) return x / y;
  uint sign = (floatBitsToUint(x) ^ floatBitsToUint(y)) & SIGN_BIT;
  return uintBitsToFloat(uint(((exponent - 1) << 23) + digits) | sign);
}

// C's fmod, exactly, by long division of the mantissas.
float remainder_of(float x, float y) {
  if (!is_finite(x) || is_nan(y) || magnitude_bits(y) < 0x00800000u) return NAN;
  if (magnitude_bits(x) < magnitude_bits(y)) return x;
  uint rest = mantissa_of(x) % mantissa_of(y);
  for (int gap = exponent_of(x) - exponent_of(y); gap > 0; gap -= 8) {
    rest = (rest << min(gap, 8)) % mantissa_of(y);
  }
  return with_sign_of(float(rest) * exp2(-23.0) * uintBitsToFloat(exponent_of(y) << 23), x);
}

// For x <= 0, or NaN.
float decay(float x) { return keep_nan(x, x < -87.3 ? 0.0 : exp(x)); }
vec4 decay(vec4 x) { return vec4(decay(x.x), decay(x.y), decay(x.z), decay(x.w)); }

float exponential(float x) { return x > 88.72283 ? INFINITY : decay(x); }

float square_root(float x) { return x < 0.0 ? NAN : is_finite(x) ? sqrt(x) : x; }

float logarithm(float x) {
  if (x < 0.0) return NAN;
  if (!is_normal(x)) return is_finite(x) ? -INFINITY : x;
  bool high = mantissa_of(x) > 0xB504F3;  // The square root of 2.
  float m = float(mantissa_of(x)) * (high ? exp2(-24.0) : exp2(-23.0));
  // log(m) = 2 atanh(s)
  float s = (m - 1.0) / (m + 1.0), z = s * s;
  float series = 2.0 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9))));
  return float(exponent_of(x) - 127 + int(high)) * 0.693147181 + s * series;
}

// sin(x + quarters * pi/2). The parts of pi/2 are short, so their multiples are exact.
float sine(float x, int quarters) {
  if (!is_finite(x)) return NAN;
  float turns = roundEven(x * 0.636619772);
  float high = trunc(turns / 4096.0) * 4096.0, low = turns - high;
  precise float r = x - high * 1.5703125 - low * 1.5703125;
  r = r - high * 4.837512969970703125e-4 - low * 4.837512969970703125e-4 - turns * 7.54978995e-8;
  r = clamp(r, -2.0, 2.0);  // Beyond ten million the result is only bounded.
  int quadrant = int(turns - 4.0 * floor(turns / 4.0)) + quarters;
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
  if (x < 0.0 && is_finite(x) && !whole) return NAN;
  float size = abs(x) == 1.0 ? 1.0 : exponential(y * logarithm(abs(x)));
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

// These round to nearest even, which packHalf2x16 need not do.
uint to_float16(float x) {
  uint bits = magnitude_bits(x), sign = (floatBitsToUint(x) & SIGN_BIT) >> 16;
  if (is_nan(x)) return sign | 0x7E00;
  if (bits < 0x38800000u) return sign | uint(roundEven(abs(x) * exp2(24.0)));
  return sign | min((bits - 0x38000000u + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00u);
}

uint to_bfloat16(float x) {
  uint bits = floatBitsToUint(x);
  return is_nan(x) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float from_float16(uint bits) {
  uint size = bits & 0x7FFF;
  uint wide = (size << 13) + (size >= 0x7C00 ? 0x70000000u : 0x38000000u);
  if (size < 0x400) wide = floatBitsToUint(float(size) * exp2(-24.0));
  return uintBitsToFloat(wide | (bits & 0x8000) << 16);
}

// Kahan's sum, whose error does not grow with the number of terms.
void add_compensated(inout float sum, inout float excess, float term) {
  precise float corrected = term - excess;
  precise float total = sum + corrected;
  precise float lost = (total - sum) - corrected;
  excess = is_finite(total) ? lost : 0.0;
  sum = total;
}
