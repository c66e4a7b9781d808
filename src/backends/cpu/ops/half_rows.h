#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// One head's keys and values in 16 bits, as AttentionBlock::Halves has them.
class HalfRows {
 public:
  HalfRows(const GemmKernels& kernels, const LayoutKernels& layout, int64_t most_keys, int64_t depth,
           int64_t width);

  const MatrixUnit* matrix_unit() const { return kernels_.matrix_unit; }
  int64_t bytes() const { return values_at_ + round_up(width_, MatrixUnit::kSide) * value_stride_; }
  int64_t scratch_bytes() const { return MatrixUnit::kSide * width_ * kLaneBytes; }
  // Takes the block's keys and values, as those from `first_key` on, which is even.
  void write(const AttentionBlock& block, int64_t first_key, std::byte* head, std::byte* scratch) const;
  AttentionBlock::Halves from(const std::byte* head, int64_t key) const;

 private:
  const GemmKernels& kernels_;
  const LayoutKernels& layout_;
  int64_t depth_, width_, key_stride_, value_stride_, values_at_;
};

}  // namespace nybble::cpu
