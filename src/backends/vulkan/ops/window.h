#pragma once

#include "backends/vulkan/driver/capabilities.h"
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
    parameters.output_size_inverse[i] = inverse_of(output[i + 1]);
    parameters.size[i] = static_cast<int32_t>(axis.size);
    parameters.stride[i] = static_cast<int32_t>(axis.stride);
    parameters.dilation[i] = static_cast<int32_t>(axis.dilation);
    parameters.pad[i] = static_cast<int32_t>(axis.pad_before);
  }
  return parameters;
}

// The side of a square window that is small enough to unroll, or 0. Unrolling hides the latency of
// a GPU's loads, and on a software driver only slows compiling.
inline int64_t unrolled_side(const Window& window, const Capabilities& capabilities) {
  return window[0].size == window[1].size && window[0].size <= 5 && !capabilities.software ? window[0].size
                                                                                           : 0;
}

}  // namespace nybble::vulkan
