#pragma once

#include <optional>

#include "ir/ops.h"

namespace nybble {

// Where a tensor's elements lie, in elements from the start of its buffer.
struct Strided {
  Shape shape;
  Shape strides;
  int64_t first = 0;

  static Strided dense(const Shape& shape) { return {shape, dense_strides(shape)}; }

  bool is_contiguous() const;
  Strided viewed(const Copy& copy, DimEvaluator& sizes) const;
  Strided broadcast_to(const Shape& full) const;
  std::optional<Strided> reshaped(const Shape& other) const;  // Nothing if no strides can describe it.
};

}  // namespace nybble
