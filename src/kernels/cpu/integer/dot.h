// The one instruction in which the integer builds differ.
#pragma once

#include "kernels/cpu/simd/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

#if defined(NYBBLE_AVX_VNNI) || defined(NYBBLE_AVX512_VNNI) || defined(NYBBLE_AMX) || defined(NYBBLE_NEON_DOT)
constexpr bool kHasByteDot = true;
#else
constexpr bool kHasByteDot = false;
#endif
constexpr bool kDotIsSigned = kHasByteDot && HWY_ARCH_ARM_A64;

// Stops the compiler from regrouping or copying running sums, which would spill a full tile.
template <class V>
HWY_INLINE V pinned(V sums) {
#if HWY_ARCH_X86
  asm("" : "+v"(sums.raw));
#endif
  return sums;
}

// Adds to each lane its four products of a byte of `a`, unsigned unless kDotIsSigned, and a signed byte
// of `b`. In assembly on x86, where GCC surrounds the intrinsics with copies.
HWY_INLINE Ints add_byte_dot(Ints sums, [[maybe_unused]] Ints a, [[maybe_unused]] Ints b) {
#if defined(NYBBLE_AVX512_VNNI) || defined(NYBBLE_AMX)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#elif defined(NYBBLE_AVX_VNNI)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
#elif defined(NYBBLE_NEON_DOT)
  sums.raw = vdotq_s32(sums.raw, vreinterpretq_s8_s32(a.raw), vreinterpretq_s8_s32(b.raw));
#endif
  return sums;
}

// Each lane's two products of int16 halves, added.
HWY_INLINE Ints pair_dot(Ints a, Ints b) {
  return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b));
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
