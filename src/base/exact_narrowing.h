#pragma once

#include <optional>

#include "base/tensor.h"

namespace nybble {

// Float32 values as float16 or bfloat16, if that changes none. It stops at the first that would change.
std::optional<Tensor> exactly_as(DType half, const Tensor& floats);

}  // namespace nybble
