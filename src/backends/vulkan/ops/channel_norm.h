#pragma once

#include "backends/vulkan/encoder.h"

namespace nybble::vulkan {

// GroupNorm and BatchNorm.
void encode_channel_norm(const Task& task, Encoder& encoder);

}  // namespace nybble::vulkan
