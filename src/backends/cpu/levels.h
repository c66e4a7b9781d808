#pragma once

#include <optional>

#include "ir/product_ops.h"
#include "kernels/cpu/array_kernels.h"

namespace nybble::cpu {

inline Levels levels_of(const std::optional<Quantization>& quantization) {
  if (!quantization) return {};
  const uint8_t flip = quantization->dtype == DType::I8 ? 128 : 0;
  return {quantization->scale, static_cast<float>(quantization->zero_point + flip), flip};
}

}  // namespace nybble::cpu
