#pragma once

#include "backends/backend.h"

namespace nybble {

std::vector<DeviceInfo> list_reference_devices();
std::shared_ptr<Backend> make_reference_backend(const BackendOptions& options);

}  // namespace nybble
