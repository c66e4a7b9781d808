#pragma once

#include "base/tensor.h"
#include "ir/window.h"
#include "kernels/vulkan/parameters.h"

namespace nybble::vulkan {

// For channels-last images.
inline WindowParameters window_parameters(const Window& window, const Shape& input, const Shape& output) {
  WindowParameters parameters;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis axis = window[i].resolved(input[i + 1]);
    parameters.input_size[i] = static_cast<int32_t>(input[i + 1]);
    parameters.output_size[i] = static_cast<int32_t>(output[i + 1]);
    parameters.size[i] = static_cast<int32_t>(axis.size);
    parameters.stride[i] = static_cast<int32_t>(axis.stride);
    parameters.dilation[i] = static_cast<int32_t>(axis.dilation);
    parameters.pad[i] = static_cast<int32_t>(axis.pad_before);
  }
  return parameters;
}

}  // namespace nybble::vulkan
