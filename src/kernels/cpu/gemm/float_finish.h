#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Stores the first `count` of a column of sums that are still in registers, a row of `stride` apart.
template <int kRows>
HWY_INLINE void finish_floats(Floats (&y)[kRows], const Finishing& with, int64_t column,
                              const float* residual, float* output, int64_t stride, int64_t count = kRows) {
  const Floats scale = with.scales != nullptr ? load<float>(with.scales + column) : splat(1);
  const Floats bias = with.biases != nullptr ? load<float>(with.biases + column) : splat(0);
  const Floats low = splat(with.low), high = splat(with.high);
  NYBBLE_UNROLLED
  for (int r = 0; r < kRows; ++r) y[r] = hn::MulAdd(y[r], scale, bias);
  if (residual != nullptr) {
    NYBBLE_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      if (r < count) y[r] = hn::Add(y[r], load<float>(residual + r * stride));
    }
  }
  NYBBLE_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    if (r < count) store(at_most(at_least(y[r], low), high), output + r * stride);
  }
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
