// Float32 functions, good to a few units in the last place. The polynomials are minimax fits.
#pragma once

#include <numbers>

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Coefficients run from the constant term up.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

// Adding this rounds to an integer, which then fills the low bits.
constexpr float kRounder = 0x1.8p23F;

// 2^n for `rounded` = n + kRounder, with n from -127, which gives 0, to 127.
HWY_INLINE Floats power_of_two(Floats rounded) {
  return hn::BitCast(kF32, hn::ShiftLeft<23>(hn::Add(hn::BitCast(kI32, rounded), hn::Set(kI32, 127))));
}

// exp(x - n ln 2), for the integer n nearest to x / ln 2.
HWY_INLINE Floats exp_of_remainder(Floats x, Floats n) {
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return polynomial(r, 1.0F, 1.0F, 0.5F, 0.166665187F, 0.0416662053F, 0.00836890824F, 0.00139505237F);
}

// For x <= 0. Results below 1e-38 may be 0.
HWY_INLINE Floats exp_of_negative(Floats x) {
  x = at_least(x, splat(-88.0F));
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  return hn::Mul(exp_of_remainder(x, hn::Sub(rounded, splat(kRounder))), power_of_two(rounded));
}

HWY_INLINE Floats exp(Floats x) {
  x = at_most(at_least(x, splat(-104.0F)), splat(89.0F));
  const Floats rounder = splat(kRounder);
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  // Two factors reach both the subnormals and infinity.
  const Floats half = hn::MulAdd(n, splat(0.5F), rounder);
  const Floats rest = hn::Sub(rounded, hn::Sub(half, rounder));
  return hn::Mul(hn::Mul(exp_of_remainder(x, n), power_of_two(half)), power_of_two(rest));
}

// 1 + exp(-x), which is infinite below -88.3.
HWY_INLINE Floats sigmoid_denominator(Floats x) {
  x = at_most(at_least(x, splat(-88.7F)), splat(88));
  const Floats rounder = splat(kRounder + 127);  // The exponent's bias.
  const Floats rounded = hn::MulAdd(x, splat(-std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  // A fused product needs no second term for the low bits of the logarithm.
  const Floats r = HWY_NATIVE_FMA
                       ? hn::MulAdd(n, splat(std::numbers::ln2_v<float>), x)
                       : hn::MulAdd(n, splat(-2.12194440e-4F), hn::MulAdd(n, splat(0.693359375F), x));
  const Floats power = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, rounded)));
  return hn::MulAdd(
      polynomial(r, 1.0F, -0.999999702F, 0.499991477F, -0.166676372F, 0.0418980978F, -0.00829028524F), power,
      splat(1));
}

HWY_INLINE Floats sigmoid(Floats x) { return hn::Div(splat(1), sigmoid_denominator(x)); }
HWY_INLINE Floats silu(Floats x) { return hn::Div(x, sigmoid_denominator(x)); }

HWY_INLINE Floats hard_swish(Floats x) {
  return hn::Mul(x, hn::Clamp(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0), splat(1)));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats square = hn::Mul(x, x);
  const Floats series =
      polynomial(square, -0.333332839F, 0.133314913F, -0.0537434979F, 0.0206505868F, -0.00571704451F);
  const Floats small = exp_of_negative(hn::Mul(hn::Abs(x), splat(-2)));
  const Floats far = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  const Floats near = hn::MulAdd(hn::Mul(series, square), x, x);
  return hn::CopySign(hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.625F)), near, far), x);
}

constexpr float kLongestTail = 6;

// The chance that a standard normal value is above t, for t from 0 to kLongestTail.
HWY_INLINE Floats normal_tail(Floats t) {
  const Floats logarithm =
      polynomial(t, -1.0F, -1.15110705F, -0.459190102F, -0.0525527219F, 0.00714001511F, -0.000183818395F,
                 -0.000177291229F, 4.24872603e-05F, -4.40346862e-06F, 1.80810661e-07F);
  const Floats rounded = hn::Add(logarithm, splat(kRounder));
  const Floats r = hn::Sub(logarithm, hn::Sub(rounded, splat(kRounder)));
  return hn::Mul(power_of_two(rounded), polynomial(r, 1.0F, 0.693146978F, 0.240222421F, 0.0555073374F,
                                                   0.00967151266F, 0.00132647269F));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats near = hn::Mul(x, polynomial(hn::Mul(x, x), 1.12837916F, -0.376125767F, 0.112827701F,
                                            -0.0268045702F, 0.00505427053F, -0.00063326115F));
  const Floats t = at_most(hn::Mul(hn::Abs(x), splat(std::numbers::sqrt2_v<float>)), splat(kLongestTail));
  const Floats far = hn::CopySign(hn::MulAdd(normal_tail(t), splat(-2), splat(1)), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.85F)), near, far);
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats t = hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(kLongestTail)), hn::Abs(x));
  return hn::NegMulAdd(t, normal_tail(t), at_least(x, splat(0)));
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Div(x, sigmoid_denominator(hn::Mul(x, polynomial(hn::Mul(x, x), kFactor, kFactor * 0.044715F))));
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
