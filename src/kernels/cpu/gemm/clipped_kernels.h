// Exact 8-bit products through an instruction that saturates at 16 bits.
//
// Real activations crowd into a part of their range. The input is clipped to a window so narrow that no
// 16-bit sum can overflow, and what was cut from the few elements outside it is multiplied separately.
#pragma once

#include "kernels/cpu/gemm/gemm_kernels.h"

namespace nybble::cpu {

// Bytes from `low` to `low + span`, after an exclusive or with `flip`, become 0 to `span`.
struct InputWindow {
  static constexpr int32_t kSafeSpan = 128;  // Two products always fit.

  uint8_t flip;
  int32_t low, span;
  bool joins_steps;  // Four products fit, so two steps are added before they are widened.
};

// What clipping cut from one element.
struct alignas(8) Excess {
  uint16_t row, depth;
  int16_t amount;
};

// Dense rows of bytes. There are under 2^16 of them, and of their elements.
struct ByteRows {
  const std::byte* first;
  int64_t count, depth;
};

// Clipped rows by consecutive panels of weights.
struct ClippedStrip {
  ByteRows rows;
  bool joins_steps;
  const std::byte* weights;
  int64_t columns;              // Whole vectors, and the stride of the sums.
  const int32_t* unit_offsets;  // By column: what a zero point of 1 takes from a sum.
  int32_t zero_point;           // Of the clipped input.
  const Excess* excesses;
  int64_t excess_count;
  int64_t first_row;  // As the excesses number them.
  int32_t* sums;
  const std::byte* prefetch;  // As in PanelGemm.
  int64_t prefetch_step;
};

struct ClippedKernels {
  static constexpr int64_t kTileRows = 4;
  static constexpr int64_t kSpareExcesses = 1;  // That `clip` may write past the last.

  GemmKernels byte_lanes;  // Describes panels and patches of bytes. Only `stage` is set, and it cannot flip.
  // The widest window with which a panel's steps can be joined.
  int32_t (*joined_span)(const std::byte* panel, int64_t steps, int64_t vectors);
  // Returns the number of excesses, which come in order.
  int64_t (*clip)(const ByteRows& input, const InputWindow& window, std::byte* clipped, Excess* excesses);
  void (*multiply)(const ClippedStrip& strip);
  // Makes two steps of int16 pairs from each step of a panel.
  void (*widen)(const std::byte* panel, int64_t steps, int64_t vectors, std::byte* output);
};

namespace avx2 {
extern const ClippedKernels kClippedGemm;
}
namespace avx512 {
extern const ClippedKernels kClippedGemm;
}

}  // namespace nybble::cpu
