#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// Rows of sums, and where they belong in an output whose rows have `stride` channels.
struct OutputBlock {
  void* sums;  // Overwritten.
  int64_t sums_stride;
  int64_t rows, columns;
  int64_t first_row, first_column;
  int64_t stride;
};

// A product's Epilogue, with its constants folded together.
class Finisher {
 public:
  explicit Finisher(Compilation& context);

  void operator()(const Call& call, const OutputBlock& block) const;
  // Null unless it is simple enough for multiply_and_finish. `activate` must then follow.
  const Finishing* in_registers() const { return fits_registers_ ? &first_ : nullptr; }
  const Finishing& first_step() const { return first_; }  // The only one, unless an activation follows.
  void activate(std::byte* output, int64_t rows, int64_t columns, int64_t stride) const;

 private:
  void fold_constants(Compilation& context, double unit);

  int64_t residual_size_ = 0;
  int64_t output_size_;
  Finishing first_;
  bool fits_registers_ = false;
  FinishKernel first_kernel_ = nullptr;  // Null if int32 sums are stored as they are.
  // An activation other than a clamp works in place between two kernels.
  ElementKernel activation_ = nullptr;
  Finishing second_;
  FinishKernel second_kernel_ = nullptr;
};

// The exclusive or that gives 8-bit values the wanted signedness, which moves them by 128.
struct ByteFlip {
  ByteFlip(DType dtype, bool to_signed)
      : mask(is_8bit(dtype) && is_signed(dtype) != to_signed ? 0x80 : 0), shift(to_signed ? -mask : mask) {}

  uint8_t mask;
  int32_t shift;
};

}  // namespace nybble::cpu
