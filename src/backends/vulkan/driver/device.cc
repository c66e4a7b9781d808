#include "backends/vulkan/driver/device.h"

#include "backends/vulkan/driver/memory.h"
#include "backends/vulkan/driver/pipelines.h"
#include "backends/vulkan/driver/queue.h"
#include "backends/vulkan/ops/fragments.h"
#include "base/error.h"
#include "base/files.h"

namespace nybble::vulkan {

Device::Device(std::unique_ptr<Instance> instance, Adapter adapter, BorrowedDevice borrowed)
    : instance_(std::move(instance)),
      adapter_(std::move(adapter)),
      borrowed_(std::move(borrowed)),
      device_(borrowed_.device != nullptr ? Owned<VkDevice>(borrowed_.device, nullptr)
                                          : create_device(api(), adapter_)),
      queue_(borrowed_.queue),
      tuner_(cache_path(text("-{:x}.choices", adapter_.properties.driverVersion))) {
  if (queue_ == nullptr) api().vkGetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
  allocator_ = std::make_unique<Allocator>(*this);
  pipelines_ = std::make_unique<Pipelines>(*this);
  instance_->check_validation();
}

Device::~Device() { drop_queues(); }

std::string Device::name() const {
  const DeviceInfo& info = adapter_.info;
  if (borrowed_.device != nullptr) return text("the application's Vulkan device ({})", info.name);
  return text("vulkan device {} ({}, {})", info.index, info.name, info.variant);
}

std::shared_ptr<nybble::Buffer> Device::allocate(int64_t bytes) const {
  return {allocator_->take_spare(bytes).release(), [self = shared_from_this()](Buffer* buffer) {
            if (!self->is_inherited()) self->allocator_->keep_spare(std::unique_ptr<Buffer>(buffer));
          }};
}

std::unique_ptr<nybble::Queue> Device::make_queue() const { return std::make_unique<Queue>(*this); }

std::optional<std::filesystem::path> Device::cache_path(std::string_view suffix) const {
  const auto folder = cache_folder();
  if (!folder) return {};
  return *folder / "vulkan" /
         text("{:04x}-{:04x}-{}{}", adapter_.properties.vendorID, adapter_.properties.deviceID,
              adapter_.info.variant, suffix);
}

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
    if (const VkResult result = api().vkGetFenceStatus(device_, fence); result != VK_NOT_READY) return result;
  }
  return api().vkWaitForFences(device_, 1, &fence, VK_TRUE, UINT64_MAX);
}

void Device::check_run(VkResult result) const {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  check(result, "run commands");
}

void Device::submit(std::span<const VkCommandBuffer> commands, VkFence fence) const {
  const VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .commandBufferCount = static_cast<uint32_t>(commands.size()),
                                .pCommandBuffers = commands.data()};
  const std::scoped_lock lock(queue_mutex_);
  if (borrowed_.lock_queue) borrowed_.lock_queue();
  const VkResult result = api().vkQueueSubmit(queue_, 1, &submission, fence);
  if (borrowed_.unlock_queue) borrowed_.unlock_queue();
  check_run(result);
}

void Device::wait(VkFence fence) const {
  check_run(wait_for(fence));
  check_run(api().vkResetFences(device_, 1, &fence));
  instance_->check_validation();
}

}  // namespace nybble::vulkan
