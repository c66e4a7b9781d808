// Steps of a decoder that the next one does on its way, to save a dispatch or the wait for it.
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

// How `product`, of a single row with quantized weights, can do `before`, which gives its input, if it can.
std::optional<RowPrologue> as_prologue(const Task& before, const Task& product);

// If the new rows come from a rotation just before, it repeats that for them, and so need not wait for it.
bool encode_rotating_append(const Task& append, Encoder& encoder);

}  // namespace nybble::vulkan
