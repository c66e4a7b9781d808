// Conversions between float32 and the bits of float16 and bfloat16.
#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

template <class T>
using Narrow = hn::Rebind<T, Full<float>>;

using Shorts = hn::Vec<Narrow<uint16_t>>;

// Highway's emulation of this conversion lacks infinities and NaN.
HWY_INLINE Floats from_half(Shorts x) {
  if constexpr (HWY_ARCH_X86 && kLanes == 4) {
    const Ints bits = hn::PromoteTo(kI32, x);
    const Ints shifted = hn::ShiftLeft<13>(hn::And(bits, hn::Set(kI32, 0x7FFF)));
    const Floats size = hn::Mul(hn::BitCast(kF32, shifted), splat(0x1p112F));
    const Floats special = hn::IfThenElseZero(hn::Ge(size, splat(65536)), splat(kInfinity));
    return hn::CopySignToAbs(hn::Or(size, special), hn::BitCast(kF32, hn::ShiftLeft<16>(bits)));
  } else {
    return hn::PromoteTo(kF32, hn::BitCast(Narrow<hwy::float16_t>(), x));
  }
}

HWY_INLINE Shorts to_half(Floats x) {
  return hn::BitCast(Narrow<uint16_t>(), hn::DemoteTo(Narrow<hwy::float16_t>(), x));
}

HWY_INLINE Floats from_bfloat16(Shorts x) {
  return hn::BitCast(kF32, hn::ShiftLeft<16>(hn::PromoteTo(kI32, x)));
}

HWY_INLINE Shorts to_bfloat16(Floats x) {
  return hn::BitCast(Narrow<uint16_t>(), hn::DemoteTo(Narrow<hwy::bfloat16_t>(), x));
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
