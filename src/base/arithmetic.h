#pragma once

#include <bit>
#include <cstdint>

#include "base/error.h"

namespace nybble {

// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }
constexpr int64_t power_of_two_from(int64_t a) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(a)); }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorKind::InvalidModel, "a size overflows 64 bits");
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail(ErrorKind::InvalidModel, "a size overflows 64 bits");
  return product;
}

}  // namespace nybble
