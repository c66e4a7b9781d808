#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "backends/vulkan/driver/api.h"

namespace nybble::vulkan {

bool validation_requested();  // By NYBBLE_VULKAN_VALIDATION.

// A Vulkan 1.1 instance, from a loader that is opened at run time.
class Instance {
 public:
  explicit Instance(bool validates);
  Instance(VkInstance borrowed, PFN_vkGetInstanceProcAddr find);

  const Api& api() const { return api_; }
  VkInstance handle() const { return instance_; }
  std::vector<VkPhysicalDevice> physical_devices() const;
  // Throws the first warning or error that the validation layers have reported since the last call.
  void check_validation() const;

 private:
  static VKAPI_ATTR VkBool32 VKAPI_CALL on_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                   VkDebugUtilsMessageTypeFlagsEXT types,
                                                   const VkDebugUtilsMessengerCallbackDataEXT* data,
                                                   void* self);

  Api api_;
  mutable std::mutex mutex_;
  mutable std::string first_message_;
  Owned<VkInstance> instance_;
  Owned<VkDebugUtilsMessengerEXT> messenger_;
};

}  // namespace nybble::vulkan
