#include "backends/vulkan/driver/device.h"

#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/ops/fragments.h"

namespace nybble::vulkan {

Device::Device(std::unique_ptr<Instance> instance, Adapter adapter)
    : instance_(std::move(instance)), adapter_(std::move(adapter)), device_(create_device(api(), adapter_)) {
  api().GetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
  allocator_ = std::make_unique<Allocator>(*this);
  pipelines_ = std::make_unique<Pipelines>(*this);
  instance_->check_validation();
}

Device::~Device() = default;

FragmentOrder Device::fragment_order() const {
  const std::scoped_lock lock(fragment_mutex_);
  if (!fragment_order_) fragment_order_ = probe_fragments(*this);
  return *fragment_order_;
}

VkResult Device::wait_for(VkFence fence) const {
  // Waking a thread takes tens of microseconds, so a short run is polled for. A software driver
  // needs the core.
  const auto poll_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (!capabilities().software && std::chrono::steady_clock::now() < poll_until) {
    if (const VkResult result = api().GetFenceStatus(device_, fence); result != VK_NOT_READY) return result;
  }
  return api().WaitForFences(device_, 1, &fence, VK_TRUE, UINT64_MAX);
}

void Device::execute(VkCommandBuffer commands, VkFence fence) const {
  const VkSubmitInfo submission{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  std::unique_lock lock(queue_mutex_);
  VkResult result = api().QueueSubmit(queue_, 1, &submission, fence);
  lock.unlock();
  if (result == VK_SUCCESS) result = wait_for(fence);
  if (result == VK_SUCCESS) result = api().ResetFences(device_, 1, &fence);
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(result, "run commands");
  instance_->check_validation();
}

}  // namespace nybble::vulkan
