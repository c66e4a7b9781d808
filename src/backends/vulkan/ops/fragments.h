// The host's side of quantized_fragments.comp.
#pragma once

#include "backends/vulkan/ops/gemm.h"

namespace nybble::vulkan {

FragmentOrder probe_fragments(const Device& device);

// For quantized weights, float32 or float16 input, and a depth that is not 0.
void encode_fragments(const Gemm& gemm, FragmentOrder order, const Task& task, Encoder& encoder);

}  // namespace nybble::vulkan
