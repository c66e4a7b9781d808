#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"
#include "backends/peaks.h"

namespace nybble {

std::vector<DeviceInfo> list_cpu_devices();
// The instruction set is BackendOptions::variant, else $NYBBLE_CPU_ISA, else the best that runs here.
std::shared_ptr<Backend> make_cpu_backend(const BackendOptions& options);
std::vector<PeakKernel> make_cpu_peaks(const BackendOptions& options, int64_t memory_bytes);

}  // namespace nybble
