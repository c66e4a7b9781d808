#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "backends/vulkan/driver/capabilities.h"

namespace nybble::vulkan {

class Allocator;
class Pipelines;

// Which form of fragments.glsl gives right products on a device.
enum class FragmentOrder { Unknown, Straight, Swapped };

// An open device at one variant, with its queue, memory and pipelines. Safe to share between threads.
class Device {
 public:
  Device(std::unique_ptr<Instance> instance, Adapter adapter);
  ~Device();

  const Instance& instance() const { return *instance_; }
  const Api& api() const { return instance_->api(); }
  const Adapter& adapter() const { return adapter_; }
  const Capabilities& capabilities() const { return adapter_.capabilities; }
  VkDevice handle() const { return device_; }
  Allocator& allocator() const { return *allocator_; }
  Pipelines& pipelines() const { return *pipelines_; }
  FragmentOrder fragment_order() const;  // Tried out at the first call.
  bool is_lost() const { return lost_; }

  // Returns when the commands are done. `fence` starts and ends unsignalled.
  void execute(VkCommandBuffer commands, VkFence fence) const;

  // Calls one of the vkCreate functions.
  template <class Info, class Handle>
  Owned<Handle> create(VkResult(VKAPI_PTR* make)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                                 Handle*),
                       void(VKAPI_PTR* destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                       const Info& info) const {
    Handle made{};
    check(make(device_, &info, nullptr, &made), "create an object");
    return {made, [destroy, device = handle()](Handle done) { destroy(device, done, nullptr); }};
  }

 private:
  VkResult wait_for(VkFence fence) const;

  std::unique_ptr<Instance> instance_;
  Adapter adapter_;
  Owned<VkDevice> device_;
  VkQueue queue_ = nullptr;
  mutable std::mutex queue_mutex_;
  mutable std::atomic<bool> lost_ = false;
  mutable std::mutex fragment_mutex_;
  mutable std::optional<FragmentOrder> fragment_order_;
  std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Pipelines> pipelines_;
};

}  // namespace nybble::vulkan
