#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "backends/vulkan/driver/capabilities.h"
#include "base/cpu_info.h"
#include "base/thread_pool.h"
#include "device/weight_cache.h"

namespace nybble::vulkan {

class Allocator;
class Pipelines;

// Which form of fragments.glsl gives right products on a device.
enum class FragmentOrder { Unknown, Straight, Swapped };

// What an application that has opened the device itself hands in.
struct BorrowedDevice {
  VkDevice device = nullptr;
  VkQueue queue = nullptr;
  std::function<void()> lock_queue, unlock_queue;  // If it submits from other threads.
};

// An open device at one variant, with its queue, memory and pipelines. Only a shared_ptr may own it.
class Device : public nybble::Device, public std::enable_shared_from_this<Device> {
 public:
  Device(std::unique_ptr<Instance> instance, Adapter adapter, BorrowedDevice borrowed = {});
  ~Device() override;

  std::string name() const override;
  std::shared_ptr<nybble::Buffer> allocate(int64_t bytes) const override;
  std::unique_ptr<nybble::Queue> make_queue() const override;

  const Instance& instance() const { return *instance_; }
  const Api& api() const { return instance_->api(); }
  const Adapter& adapter() const { return adapter_; }
  const Capabilities& capabilities() const { return adapter_.capabilities; }
  VkDevice handle() const { return device_; }
  Allocator& allocator() const { return *allocator_; }
  Pipelines& pipelines() const { return *pipelines_; }
  Tuner& tuner() const { return tuner_; }
  WeightCache& weights() const { return weights_; }
  ThreadPool& host_threads() const { return host_threads_; }  // For packing, and for large copies.
  FragmentOrder fragment_order() const;                       // Tried out at the first call.
  // In the cache folder, for this kind of device and its variant.
  std::optional<std::filesystem::path> cache_path(std::string_view suffix) const;
  bool is_lost() const { return lost_; }

  // `fence` starts unsignalled, and is so again after the wait.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence) const;
  void wait(VkFence fence) const;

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
  void check_run(VkResult result) const;

  std::unique_ptr<Instance> instance_;
  Adapter adapter_;
  BorrowedDevice borrowed_;
  Owned<VkDevice> device_;
  VkQueue queue_ = nullptr;
  mutable std::mutex queue_mutex_;
  mutable std::atomic<bool> lost_ = false;
  mutable std::mutex fragment_mutex_;
  mutable std::optional<FragmentOrder> fragment_order_;
  std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Pipelines> pipelines_;
  mutable WeightCache weights_;
  mutable Tuner tuner_;
  mutable ThreadPool host_threads_{std::min(usable_cores(), 8)};
};

}  // namespace nybble::vulkan
