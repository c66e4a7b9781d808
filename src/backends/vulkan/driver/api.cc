#include "backends/vulkan/driver/api.h"

#include "base/error.h"

namespace nybble::vulkan {
namespace {

std::string cause_of(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "out of device memory";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver failed to initialise";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    default: return text("error {}", static_cast<int>(result));
  }
}

}  // namespace

void check(VkResult result, std::string_view action) {
  if (result < 0) fail(ErrorKind::Device, "Vulkan could not {}: {}", action, cause_of(result));
}

}  // namespace nybble::vulkan
