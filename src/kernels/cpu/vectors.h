// What every file that is built for several instruction sets starts from. Its code goes between
// NYBBLE_BEGIN_KERNELS and NYBBLE_END_KERNELS, after all includes.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLE_PCLMUL_AES
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/cpu/tables.h"

NYBBLE_DECLARE_TABLES(NYBBLE_BUILD)

#if defined(NYBBLE_EXTRA_TARGET) && defined(HWY_TARGET_STR)
#define NYBBLE_TARGET HWY_TARGET_STR NYBBLE_EXTRA_TARGET
#elif defined(NYBBLE_EXTRA_TARGET)
#define NYBBLE_TARGET NYBBLE_EXTRA_TARGET
#elif defined(HWY_TARGET_STR)
#define NYBBLE_TARGET HWY_TARGET_STR
#endif

#ifdef NYBBLE_TARGET
#define NYBBLE_BEGIN_KERNELS HWY_PUSH_ATTRIBUTES(NYBBLE_TARGET)
#define NYBBLE_END_KERNELS HWY_POP_ATTRIBUTES
#define NYBBLE_LAMBDA __attribute__((target(NYBBLE_TARGET), always_inline))
#else
#define NYBBLE_BEGIN_KERNELS
#define NYBBLE_END_KERNELS
#define NYBBLE_LAMBDA __attribute__((always_inline))
#endif

// For loops over arrays of vectors, which stay in registers only if every index is a constant.
#define NYBBLE_UNROLLED _Pragma("GCC unroll 64")

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Full = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Full<T>>;
using Floats = Vector<float>;
using Ints = Vector<int32_t>;

constexpr Full<float> kF32;
constexpr Full<int32_t> kI32;
constexpr Full<int16_t> kI16;
constexpr Full<uint8_t> kU8;
constexpr int64_t kLanes = hn::MaxLanes(kF32);
constexpr int64_t kVectorBytes = kLanes * kLaneBytes;
constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }

template <class T>
HWY_INLINE Vector<T> load(const void* address) {
  return hn::LoadU(Full<T>(), static_cast<const T*>(address));
}

template <class V>
HWY_INLINE void store(V vector, void* address) {
  hn::StoreU(vector, hn::DFromV<V>(), static_cast<hn::TFromV<V>*>(address));
}

// Repeats the four bytes at `address`, which need no alignment.
template <class T>
HWY_INLINE Vector<T> broadcast(const void* address) {
  T lane;
  std::memcpy(&lane, address, sizeof lane);
  return hn::Set(Full<T>(), lane);
}

// Touch only the first `count` elements, which may be more than a vector. The rest load as zero.
template <class D>
HWY_INLINE hn::Vec<D> load_up_to(D tag, const hn::TFromD<D>* address, int64_t count) {
  return count >= static_cast<int64_t>(hn::MaxLanes(tag)) ? hn::LoadU(tag, address)
                                                          : hn::LoadN(tag, address, count);
}

template <class V>
HWY_INLINE void store_up_to(V vector, hn::TFromV<V>* address, int64_t count) {
  constexpr hn::DFromV<V> kTag;
  count >= static_cast<int64_t>(hn::MaxLanes(kTag)) ? hn::StoreU(vector, kTag, address)
                                                    : hn::StoreN(vector, kTag, address, count);
}

// Calls body(position, count) for each vector's worth of `total`. In the loop, `count` is a constant.
template <int64_t kStep = kLanes, class Body>
HWY_INLINE void for_each_vector(int64_t total, const Body& body) {
  int64_t i = 0;
  for (; i + kStep <= total; i += kStep) body(i, kStep);
  if (i < total) body(i, total - i);
}

// A NaN in `x` stays.
HWY_INLINE Floats at_least(Floats x, Floats low) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Floats at_most(Floats x, Floats high) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}

// A NaN in either argument stays.
HWY_INLINE Floats larger(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Floats smaller(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

// For values that int32 holds. Ties go to even.
HWY_INLINE Ints nearest(Floats x) {
#if HWY_ARCH_X86
  return hn::NearestIntInRange(kI32, x);
#else
  return hn::NearestInt(x);
#endif
}

HWY_INLINE void prefetch_far(const std::byte* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
