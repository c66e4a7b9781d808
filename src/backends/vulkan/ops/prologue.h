// Steps that the product of a single row with quantized weights does on its way, to save their dispatch.
#pragma once

#include <optional>

#include "backends/vulkan/encoder.h"
#include "kernels/vulkan/parameters.h"

namespace nybble::vulkan {

struct RowPrologue {
  Prologue kind = Prologue::None;
  View source, factor;
  float epsilon = 0;
};

// How `product` can do `before`, which gives its input, if it can.
std::optional<RowPrologue> as_prologue(const Task& before, const Task& product);

}  // namespace nybble::vulkan
