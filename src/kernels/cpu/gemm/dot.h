// The one instruction in which the integer builds differ.
#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

#if defined(NYBBLE_AVX_VNNI) || defined(NYBBLE_AVX512_VNNI) || defined(NYBBLE_AMX) || \
    defined(NYBBLE_NEON_DOT) || defined(NYBBLE_NEON_I8MM)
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
#elif defined(NYBBLE_NEON_DOT) || defined(NYBBLE_NEON_I8MM)
  sums.raw = vdotq_s32(sums.raw, vreinterpretq_s8_s32(a.raw), vreinterpretq_s8_s32(b.raw));
#endif
  return sums;
}

// Each lane's two products of int16 halves, added.
HWY_INLINE Ints pair_dot(Ints a, Ints b) {
  return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, a), hn::BitCast(kI16, b));
}

// On AVX2 the next two are in assembly: GCC would take two registers for products, and a full tile has
// only one to spare.

HWY_INLINE Ints add_pair_dot(Ints sums, Ints a, Ints b) {
#if defined(NYBBLE_AVX512_VNNI)
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
#elif defined(NYBBLE_AVX_VNNI)
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
  return sums;
#elif HWY_TARGET == HWY_AVX2
  Ints products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
      : "+x"(sums.raw), "=&x"(products.raw)
      : "x"(a.raw), "x"(b.raw));
  return sums;
#else
  return pinned(hn::Add(sums, pair_dot(a, b)));
#endif
}

// Adds to each int16 half of `sums` two products of an unsigned byte of `a` and a signed byte of `b`. They
// must be small enough not to saturate.
HWY_INLINE Ints add_byte_pairs(Ints sums, Ints a, Ints b) {
#if HWY_TARGET == HWY_AVX2
  Ints products;
  asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
      : "+x"(sums.raw), "=&x"(products.raw)
      : "x"(a.raw), "x"(b.raw));
  return sums;
#else
  const auto products = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, a), hn::BitCast(Full<int8_t>(), b));
  return pinned(hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, sums), products)));
#endif
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
