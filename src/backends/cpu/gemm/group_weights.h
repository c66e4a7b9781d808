#pragma once

#include "backends/cpu/gemm/panels.h"

namespace nybble::cpu {

// A QuantizedMatMul's weights as GroupPanels, as small as they came; only 2-bit weights grow, to 4 bits.
// As a PanelSource, it expands them to floats a depth block at a time, side by side to fill a float panel.
class GroupWeights : public PanelSource {
 public:
  explicit GroupWeights(Compilation& context);

  int64_t panel_width() const { return width_; }
  int64_t panel_bytes() const { return first_.groups * group_bytes_; }
  GroupPanel panel(int64_t column) const;

  std::span<const std::byte> stored(const PanelRange& range) const override;
  const std::byte* lanes(const PanelRange& range, std::byte* scratch) const override;

 private:
  void set_scale_size(int64_t bytes);
  void pack(Compilation& context, const WeightStore::Allocate& allocate);
  void pack_zero_points(Compilation& context, int64_t columns);
  int64_t expanded_width_at(int64_t column) const {
    return std::min(expanded_width_, padded_columns_ - column);
  }

  const FloatGroupKernels* kernels_;
  int64_t width_;
  int64_t expanded_width_;
  int64_t padded_columns_;
  int64_t group_bytes_;
  GroupPanel first_;
};

}  // namespace nybble::cpu
