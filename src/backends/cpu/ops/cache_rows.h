// Converts between the stored rows of a key/value cache and dense float32.
#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

class CacheRows {
 public:
  CacheRows(const InstructionSet& isa, DType stored) : isa_(isa), stored_(stored) {}

  void narrow(const float* values, int64_t width, std::byte* row) const;
  // The rows are `stride` elements apart, and the values come out dense.
  void widen(const std::byte* first, int64_t stride, int64_t rows, int64_t width, float* values) const;

 private:
  const InstructionSet& isa_;
  DType stored_;
};

}  // namespace nybble::cpu
