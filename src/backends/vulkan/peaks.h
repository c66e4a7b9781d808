#pragma once

#include "backends/peaks.h"
#include "backends/vulkan/driver/device.h"

namespace nybble::vulkan {

std::vector<PeakKernel> peak_kernels(const std::shared_ptr<const Device>& device, int64_t memory_bytes);

}  // namespace nybble::vulkan
