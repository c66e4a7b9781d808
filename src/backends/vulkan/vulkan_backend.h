#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"
#include "backends/peaks.h"

namespace nybble {

// Throws an Error of kind Device if there is no loader, driver or usable device.
std::vector<DeviceInfo> list_vulkan_devices();
std::shared_ptr<Backend> make_vulkan_backend(const BackendOptions& options);
std::vector<PeakKernel> make_vulkan_peaks(const BackendOptions& options, int64_t memory_bytes);

namespace vulkan {

class Device;

// On a device that the caller has opened, perhaps with less than its real capabilities.
std::shared_ptr<Backend> make_backend_on(std::shared_ptr<const Device> device, Precision precision);

}  // namespace vulkan
}  // namespace nybble
