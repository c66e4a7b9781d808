// Runs GroupNorm and BatchNorm nodes on an NVIDIA GPU, and declines the rest.
#pragma once

#include "backends/peaks.h"

namespace nybble {

std::vector<DeviceInfo> list_cuda_devices();
std::shared_ptr<Backend> make_cuda_backend(const BackendOptions& options);
std::vector<PeakKernel> make_cuda_peaks(const BackendOptions& options, int64_t memory_bytes);

}  // namespace nybble
