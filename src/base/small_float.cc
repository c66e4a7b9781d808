#include "base/small_float.h"

#include <algorithm>
#include <cmath>

namespace nybble {

int SmallFloat::largest_code() const {
  const int all_ones = (1 << (bits - 1)) - 1;
  switch (specials) {
    case Specials::Ieee: return all_ones - (1 << mantissa_bits);
    case Specials::LastIsNan: return all_ones - 1;
    case Specials::PowersOfTwo: return 2 * all_ones;
    default: return all_ones;
  }
}

double SmallFloat::decode(int code) const {
  if (specials == Specials::PowersOfTwo) return code > largest_code() ? NAN : std::ldexp(1.0, code - bias);
  const int sign = 1 << (bits - 1);
  const int one = 1 << mantissa_bits;
  const int rest = code & (sign - 1);
  if (specials == Specials::NegativeZeroIsNan && code == sign) return NAN;
  double magnitude = specials == Specials::Ieee && rest % one == 0 ? INFINITY : NAN;
  if (rest <= largest_code()) {
    magnitude =
        std::ldexp(rest < one ? rest : one + rest % one, std::max(rest / one, 1) - bias - mantissa_bits);
  }
  return (code & sign) != 0 ? -magnitude : magnitude;
}

int SmallFloat::encode(double value) const {
  const int largest = largest_code();
  if (specials == Specials::PowersOfTwo) {
    return std::isnan(value) ? largest + 1
                             : static_cast<int>(std::clamp<double>(
                                   std::ceil(std::log2(std::abs(value))) + bias, 0, largest));
  }
  const int one = 1 << mantissa_bits;
  int code = largest + 1;  // Infinity or NaN, where the format has one.
  if (std::isnan(value)) {
    if (specials == Specials::None) return code;
    if (specials == Specials::Ieee) code += one / 2;
  } else if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    // A mantissa that rounds up to the next power of two carries into the exponent.
    const int mantissa =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
    code = std::min((exponent + bias - 1) * one + mantissa, code);
  }
  if (specials == Specials::None) code = std::min(code, largest);
  const bool has_sign = std::signbit(value) && (code != 0 || specials != Specials::NegativeZeroIsNan);
  return has_sign ? code | (1 << (bits - 1)) : code;
}

}  // namespace nybble
