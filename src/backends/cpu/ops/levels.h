#pragma once

#include <optional>

#include "backends/cpu/gemm/finisher.h"

namespace nybble::cpu {

inline Levels levels_of(const std::optional<Quantization>& quantization) {
  if (!quantization) return {};
  const ByteFlip flip(quantization->dtype, false);
  return {quantization->scale, static_cast<float>(quantization->zero_point + flip.shift), flip.mask};
}

}  // namespace nybble::cpu
