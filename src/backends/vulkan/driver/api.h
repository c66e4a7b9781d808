// The Vulkan functions that the backend calls, and small helpers for the C interface.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace nybble::vulkan {

// clang-format off
#define NYBBLE_VULKAN_FUNCTIONS(X)                                                                    \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(BeginCommandBuffer) X(CmdBindDescriptorSets)  \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants)        \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateCommandPool) X(CreateComputePipelines)            \
  X(CreateDebugUtilsMessengerEXT) X(CreateDescriptorPool) X(CreateDescriptorSetLayout)                \
  X(CreateDevice) X(CreateFence) X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateQueryPool)    \
  X(CreateShaderModule) X(DestroyCommandPool) X(DestroyDebugUtilsMessengerEXT)                        \
  X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) X(DestroyDevice) X(DestroyFence)             \
  X(DestroyInstance) X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout)              \
  X(DestroyQueryPool) X(DestroyShaderModule) X(EndCommandBuffer)                                      \
  X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr)              \
  X(GetDeviceQueue) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(GetPhysicalDeviceFeatures2)  \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)                                      \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPipelineCacheData) X(GetQueryPoolResults)            \
  X(GetFenceStatus) X(QueueSubmit) X(ResetFences) X(UpdateDescriptorSets) X(WaitForFences)            \
  X(CmdCopyBufferToImage) X(CreateImageView) X(DestroyImageView)
// clang-format on

struct Api {
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
#define NYBBLE_DECLARE(name) PFN_vk##name name = nullptr;
  NYBBLE_VULKAN_FUNCTIONS(NYBBLE_DECLARE)
#undef NYBBLE_DECLARE
};

// Throws "Vulkan could not <action>: <cause>" if `result` is an error.
void check(VkResult result, std::string_view action);

// Destroys its handle when it goes.
template <class Handle>
class Owned {
 public:
  Owned() = default;
  Owned(Handle handle, std::function<void(Handle)> destroy) : handle_(handle), destroy_(std::move(destroy)) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (destroy_) destroy_(handle_);
  }

  operator Handle() const { return handle_; }

 private:
  Handle handle_{};
  std::function<void(Handle)> destroy_;
};

// Calls list(&count, items) twice, as Vulkan's enumerations need.
template <class Item, class List>
std::vector<Item> enumerate(List list, Item blank = {}) {
  uint32_t count = 0;
  list(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

// Inserts `link` into the chain of structures behind `head`.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

}  // namespace nybble::vulkan
