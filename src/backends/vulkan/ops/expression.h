// Elementwise expressions on strided tensors. Other kernels use them to convert and rearrange.
#pragma once

#include "backends/vulkan/encoder.h"

namespace nybble::vulkan {

// The operands have the output's shape and any strides. A tensor too large to bind is split.
void encode_expression(const Expression& expression, std::vector<View> operands, const View& output,
                       Encoder& encoder);
void encode_cast(const View& source, const View& destination, Encoder& encoder);

// Drops axes of size 1, and joins neighbours along which every view is evenly spaced. One axis stays.
void merge_axes(std::span<View> views);

}  // namespace nybble::vulkan
