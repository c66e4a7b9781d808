#pragma once

#include "backends/cpu/gemm/panels.h"
#include "kernels/cpu/gemm/clipped_kernels.h"

namespace nybble::cpu {

// Constant 8-bit weights with four to a lane, as the clipped kernels read them. As a PanelSource they
// serve the kernels of `widened`, for input that does not crowd into a window.
class ClippedWeights final : public PanelSource {
 public:
  static bool suit(const InstructionSet& isa, const RawWeights& raw, const PanelLayout& widened);
  ClippedWeights(Compilation& context, const RawWeights& raw, const PanelLayout& widened);

  std::span<const std::byte> stored(const PanelRange& range) const override;
  const std::byte* lanes(const PanelRange& range, std::byte* scratch) const override;
  const int32_t* offsets(int64_t matrix) const override {
    return offsets_ + matrix * layout_.padded_columns();
  }

  const ClippedKernels& kernels() const { return *kernels_; }
  const std::byte* panels_from(int64_t matrix, int64_t column) const;
  const int32_t* unit_offsets(int64_t matrix) const { return panels_.offsets(matrix); }
  int32_t joined_span() const { return joined_span_; }

 private:
  const ClippedKernels* kernels_;
  PanelLayout layout_;
  PackedPanels panels_;
  int32_t* offsets_;
  int32_t joined_span_ = UINT8_MAX;
};

}  // namespace nybble::cpu
