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

// Gives a Form of register_tile.h its epilogue.
template <class Form>
struct FinishingForm : Form {
  template <int kRows, int kVectors>
  static HWY_INLINE void store_tile(const Floats (&sums)[kRows][kVectors], const PanelGemm& product,
                                    int64_t first) {
    const Finishing with = *product.finishing;
    const int64_t stride = product.sums_stride, column = product.first_column;
    float* output = static_cast<float*>(product.sums) + first * stride;
    const float* residual = product.residual == nullptr ? nullptr : product.residual + first * stride;
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      Floats y[kRows];
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) y[r] = sums[r][v];
      finish_floats(y, with, column + v * kLanes, residual == nullptr ? nullptr : residual + v * kLanes,
                    output + v * kLanes, stride);
    }
    // For the tile after next.
    NYBBLE_UNROLLED
    for (int r = 2 * kRows; r < 3 * kRows; ++r) {
      NYBBLE_UNROLLED
      for (int64_t i = 0; i < kVectors * kLanes; i += 16) {
        __builtin_prefetch(output + r * stride + i, 1);
        if (residual != nullptr) __builtin_prefetch(residual + r * stride + i);
      }
    }
  }
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
