#pragma once

namespace nybble {

// A binary floating-point format of 16 bits or fewer.
struct SmallFloat {
  enum class Specials {
    Ieee,               // The top exponent holds the infinities and NaNs.
    LastIsNan,          // No infinity.
    NegativeZeroIsNan,  // No infinity.
    None,               // Everything saturates.
    PowersOfTwo,        // No sign, no zero and no mantissa; the last code is NaN.
  };

  int bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::Ieee;

  int largest_code() const;
  double decode(int code) const;
  // To nearest even, with overflow giving infinity or else NaN. Powers of two round up and saturate.
  int encode(double value) const;
};

}  // namespace nybble
