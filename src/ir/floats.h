// How an operator that computes in float32 meets narrower floats.
#pragma once

#include <optional>

#include "base/dtype.h"

namespace nybble {

inline bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
// The type in which an operator computes on a tensor.
inline DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

// Operands may be stored as float16 or bfloat16. Sums, norms and softmax are float32 all the same.
struct FloatTypes {
  // The file has the operands in this type, so a backend may round them to it before it multiplies.
  DType operands = DType::F32;
  std::optional<DType> result;  // How it is stored, if not as the operator would have it.

  bool operator==(const FloatTypes&) const = default;
};

}  // namespace nybble
