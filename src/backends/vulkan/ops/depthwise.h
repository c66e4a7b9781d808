#pragma once

#include "backends/vulkan/encoder.h"

namespace nybble::vulkan {

// The weights are as depthwise.glsl describes, and `channels` is a ChannelTable's range.
void encode_depthwise(const Task& task, const Range& weights, const Range& channels, Encoder& encoder);

}  // namespace nybble::vulkan
