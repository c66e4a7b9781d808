// Stands in for NVIDIA's header.
#pragma once

#include <bit>
#include <cstdint>

struct __half2 {
  _Float16 x, y;
};

inline _Float16 __ushort_as_half(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline float __half2float(_Float16 value) { return value; }
inline __half2 __floats2half2_rn(float x, float y) {
  return {static_cast<_Float16>(x), static_cast<_Float16>(y)};
}
