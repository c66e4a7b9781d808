#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"

namespace nybble {

std::vector<DeviceInfo> list_cpu_devices();
// The instruction set is BackendOptions::variant, else $NYBBLE_CPU_ISA, else the best that runs here.
std::shared_ptr<Backend> make_cpu_backend(const BackendOptions& options);

}  // namespace nybble
