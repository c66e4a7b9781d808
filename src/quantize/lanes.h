// Short vectors that every target has, for the work that is not a matrix product.
#pragma once

#include <cstdint>

namespace nybble::quantize {

using Lanes = float __attribute__((vector_size(16), aligned(4), may_alias));
constexpr int kLanes = sizeof(Lanes) / sizeof(float);

inline Lanes& lanes_at(float* values) { return *reinterpret_cast<Lanes*>(values); }
inline Lanes lanes_at(const float* values) { return *reinterpret_cast<const Lanes*>(values); }

// Ties to even, for magnitudes below 2^22. Unlike std::nearbyint, it vectorises on every x86.
template <class Real>
Real rounded(Real value) {
  constexpr float kShift = 1.5F * (1 << 23);
  return value + kShift - kShift;
}

inline Lanes clamped(Lanes values, Lanes lowest, Lanes highest) {
  values = values < lowest ? lowest : values;
  return values > highest ? highest : values;
}

// As many columns of a matrix as stay in registers.
constexpr int64_t kStripWidth = 8 * kLanes;

// target[:] += sum of factors[j] * rows[j][:] for one strip of columns. Rows lie `stride` apart.
inline void add_rows(float* target, const float* factors, const float* rows, int64_t count, int64_t stride) {
  Lanes sums[kStripWidth / kLanes] = {};
  for (int64_t j = 0; j < count; ++j) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kStripWidth / kLanes; ++i)
      sums[i] += factors[j] * lanes_at(rows + j * stride + i * kLanes);
  }
  for (int64_t i = 0; i < kStripWidth / kLanes; ++i) lanes_at(target + i * kLanes) += sums[i];
}

}  // namespace nybble::quantize
