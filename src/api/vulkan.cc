// An application's own Vulkan device and buffers.
#include "api/boundary.h"
#include "api/buffer.h"
#include "api/options.h"
#include "backends/vulkan/driver/memory.h"
// After the backend's headers, which configure Vulkan's.
#include "nybble/vulkan.h"

using namespace nybble;

nybble_status nybble_vulkan_device_create(const nybble_vulkan_options* options,
                                          nybble_vulkan_device** device) {
  return api::create(device, [&] {
    const nybble_vulkan_options given = api::read_options(api::required(options, "options"));
    vulkan::BorrowedDevice borrowed{api::required(given.device, "device"),
                                    api::required(given.queue, "queue")};
    if ((given.lock_queue == nullptr) != (given.unlock_queue == nullptr))
      fail(ErrorKind::InvalidArgument, "lock_queue and unlock_queue must be given together");
    if (given.lock_queue != nullptr) {
      borrowed.lock_queue = [given] { given.lock_queue(given.context); };
      borrowed.unlock_queue = [given] { given.unlock_queue(given.context); };
    }
    auto instance = std::make_unique<vulkan::Instance>(
        api::required(given.instance, "instance"),
        api::required(given.get_instance_proc_addr, "get_instance_proc_addr"));
    vulkan::Adapter adapter =
        vulkan::adapter_of(*instance, api::required(given.physical_device, "physical_device"),
                           given.queue_family, given.created_with);
    return std::make_unique<nybble_vulkan_device>(
        std::make_shared<vulkan::Device>(std::move(instance), std::move(adapter), std::move(borrowed)));
  });
}

void nybble_vulkan_device_destroy(nybble_vulkan_device* device) { delete device; }

nybble_status nybble_vulkan_buffer_import(const nybble_vulkan_device* device, VkBuffer handle,
                                          VkDeviceSize byte_count, nybble_buffer** buffer) {
  return api::create(buffer, [&] {
    const auto owner =
        std::static_pointer_cast<const vulkan::Device>(api::required(device, "device")->device);
    if (handle == VK_NULL_HANDLE) fail(ErrorKind::InvalidArgument, "the VkBuffer is VK_NULL_HANDLE");
    const auto bytes = static_cast<int64_t>(byte_count);
    const std::shared_ptr<Buffer> imported(new vulkan::Buffer(*owner, handle, bytes),
                                           [owner](Buffer* done) { delete done; });
    return std::make_unique<nybble_buffer>(Tensor(DType::U8, {bytes}, imported, 0),
                                           owner->adapter().info.index);
  });
}

VkBuffer nybble_vulkan_buffer_handle(const nybble_buffer* buffer) {
  const auto* own =
      buffer == nullptr ? nullptr : dynamic_cast<const vulkan::Buffer*>(buffer->memory.buffer().get());
  return own == nullptr ? VK_NULL_HANDLE : own->handle();
}
