// Weights in the order in which product kernels read them.
#pragma once

#include <span>

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// Some steps of the panel that starts at `column`.
struct PanelRange {
  int64_t matrix, column, first_step, steps;
};

class PanelSource {
 public:
  virtual ~PanelSource() = default;

  // Where the range lies in memory.
  virtual std::span<const std::byte> stored(const PanelRange& range) const = 0;
  // The range as lanes, which may be made in `scratch`.
  virtual const std::byte* lanes(const PanelRange& range, std::byte* scratch) const = 0;
  // Of integer weights, by column: what the input's zero point takes from each sum, and their own.
  virtual const int32_t* offsets(int64_t /*matrix*/) const { return nullptr; }
  virtual const int32_t* zero_points(int64_t /*matrix*/) const { return nullptr; }
};

// A column's weights come in segments, each of which meets contiguous input and is padded to whole lanes.
struct PanelLayout {
  const GemmKernels* kernels;
  int64_t columns;
  int64_t segments;
  int64_t segment_length;
  int64_t panel_width = kernels->panel_width();
  DType stored = DType::F32;  // Of a float product's weights. Float32 kernels widen narrower ones as they go.
  float weight_scale = 1;     // See Float16Ranges.

  bool is_integer() const { return kernels->operands == DType::I8; }
  bool multiplies_halves() const { return is_half(kernels->operands); }
  bool widens_floats() const { return kernels->operands == DType::F32 && stored != DType::F32; }
  int64_t segment_steps() const { return ceil_div(segment_length, kernels->lane_depth); }
  int64_t steps() const { return segments * segment_steps(); }
  // A matrix unit reads whole squares, and zero input would not stop the next panel's NaN.
  int64_t stored_steps() const { return round_up(steps(), multiplies_halves() ? MatrixUnit::kSide : 1); }
  int64_t padded_columns() const { return round_up(columns, kernels->lanes); }
  int64_t width_at(int64_t column) const { return std::min(panel_width, padded_columns() - column); }
  int64_t stored_lane_bytes() const { return kernels->lane_depth * (is_integer() ? 1 : size_of(stored)); }
  bool has_levels() const { return is_integer() || is_8bit(stored); }
  int64_t panels_bytes() const {
    return round_up(padded_columns() * stored_steps() * stored_lane_bytes(), kCacheLine);
  }
  int64_t matrix_bytes() const {
    return panels_bytes() + (has_levels() ? 2 * padded_columns() * kLaneBytes : 0);
  }
  // A matrix unit reads whole squares, past the last step.
  int64_t packed_bytes(int64_t matrices) const {
    return matrices * matrix_bytes() +
           (kernels->matrix_unit != nullptr ? MatrixUnit::kSide * panel_width * kLaneBytes : 0);
  }
};

// Dense matrices of weights, one after another.
struct RawWeights {
  DType dtype;
  int64_t matrices;
  bool by_column;                    // [N,K] rather than [K,N].
  std::vector<int32_t> zero_points;  // Repeating along the columns of all matrices. None for 0.
  int32_t input_zero_point;          // As the kernels see it.

  // As the kernels see it, after unsigned weights are made signed.
  int32_t zero_point(int64_t column) const;
  bool has_zero_points() const;
};

// Of a product's weights. There are none if the node has none.
std::vector<int32_t> take_zero_points(Compilation& context);

// The largest size among the weights, which is infinite if one is NaN. Levels count as 0.
float peak_of(const Tensor& weights, const InstructionSet& isa);

void pack_panels(const std::byte* weights, const RawWeights& raw, const PanelLayout& layout,
                 const LayoutKernels& kernels, ThreadPool& pool, std::byte* packed);

// The same for a node's constant weights, once for all that have them.
const std::byte* shared_panels(Compilation& context, const RawWeights& raw, const PanelLayout& layout);

class PackedPanels : public PanelSource {
 public:
  PackedPanels(const PanelLayout& layout, const std::byte* packed, const InstructionSet& isa);

  bool widens_floats() const { return widen_ != nullptr; }
  std::span<const std::byte> stored(const PanelRange& range) const override;
  const std::byte* lanes(const PanelRange& range, std::byte* scratch) const override;
  const int32_t* offsets(int64_t matrix) const override;
  const int32_t* zero_points(int64_t matrix) const override;

 private:
  void centre(const PanelRange& range, float* lanes) const;

  PanelLayout layout_;
  const std::byte* packed_;
  int64_t steps_, matrix_bytes_;
  ElementKernel widen_ = nullptr, subtract_ = nullptr;
};

// Float weights that few rows will meet. They are packed a depth block at a time, and never written out
// whole.
class UnpackedPanels : public PanelSource {
 public:
  UnpackedPanels(const PanelLayout& layout, const LayoutKernels& kernels, bool by_column,
                 const float* weights)
      : layout_(layout), kernels_(kernels), by_column_(by_column), weights_(weights) {}

  std::span<const std::byte> stored(const PanelRange& /*range*/) const override { return {}; }  // Scattered.
  const std::byte* lanes(const PanelRange& range, std::byte* scratch) const override;

 private:
  const PanelLayout& layout_;
  const LayoutKernels& kernels_;
  bool by_column_;
  const float* weights_;
};

}  // namespace nybble::cpu
