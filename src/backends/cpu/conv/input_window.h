#pragma once

#include <optional>
#include <span>

#include "kernels/cpu/gemm/clipped_kernels.h"

namespace nybble::cpu {

// The window with which a product of that size should be fastest, from a sample of its input, or
// none if widening everything should be. Only speed depends on the choice.
std::optional<InputWindow> choose_window(std::span<const std::byte> input, uint8_t flip, int32_t joined_span,
                                         int64_t rows, int64_t columns);

}  // namespace nybble::cpu
