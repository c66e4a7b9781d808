#include "backends/vulkan/vulkan_backend.h"

#include <cstdlib>
#include <map>
#include <tuple>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/partition.h"
#include "backends/vulkan/peaks.h"
#include "base/fork.h"

namespace nybble {
namespace vulkan {
namespace {

class VulkanBackend : public Backend {
 public:
  VulkanBackend(std::shared_ptr<const Device> device, Precision precision)
      : device_(std::move(device)), precision_(precision) {}
  ~VulkanBackend() override {
    device_->pipelines().save();
    device_->pipelines().trim();
  }

  const DeviceInfo& device() const override { return device_->adapter().info; }

  const nybble::Device* accelerator() const override { return device_.get(); }

  // Every device can allocate 1 GiB at once; this leaves room for a block to grow by half.
  MemoryRules memory_rules() const override { return {kAlignment, int64_t{1} << 29, 1 << 18}; }

  std::optional<std::string> refusal(const Graph& graph, NodeId node) const override {
    return refusal_of(device_->capabilities(), graph, graph[node]);
  }

  Tuner* tuner() const override { return &device_->tuner(); }

  Target target() const override {
    Target target = Backend::target();
    target.has_recurrence = true;
    target.largest_tensor = device_->capabilities().largest_range;
    target.operand_type = [this](const Graph& graph, NodeId node) {
      return operand_type_of(device_->capabilities(), precision_, graph, graph[node]);
    };
    return target;
  }

  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    return compile_partition(*device_, precision_, graph, nodes);
  }

 private:
  std::shared_ptr<const Device> device_;
  Precision precision_;
};

// Opening a device and making its pipelines is slow, so it stays open for later backends. It is not
// closed at exit either, when the driver may already be gone.
std::shared_ptr<const Device> shared_device(BackendOptions options) {
  if (options.accelerator) return std::static_pointer_cast<const Device>(options.accelerator);
  const char* variant = std::getenv("NYBBLE_VULKAN_VARIANT");
  if (options.variant.empty() && variant != nullptr) options.variant = variant;
  using Key = std::tuple<std::optional<int>, std::string, bool, int>;
  static std::mutex mutex;
  static auto& devices = *new std::map<Key, std::shared_ptr<const Device>>;
  const bool validates = validation_requested();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const Device>& device =
      devices[{options.device, options.variant, validates, fork_generation()}];
  if (!device || device->is_lost()) {
    auto instance = std::make_unique<Instance>(validates);
    Adapter adapter = choose_adapter(find_adapters(*instance), options);
    // However it is asked for, it is one device, so that sessions share tensors and weights.
    std::shared_ptr<const Device>& named =
        devices[{adapter.info.index, adapter.info.variant, validates, fork_generation()}];
    if (!named || named->is_lost()) named = std::make_shared<Device>(std::move(instance), std::move(adapter));
    device = named;
  }
  return device;
}

}  // namespace

std::shared_ptr<Backend> make_backend_on(std::shared_ptr<const Device> device, Precision precision) {
  return std::make_shared<VulkanBackend>(std::move(device), precision);
}

}  // namespace vulkan

std::vector<DeviceInfo> list_vulkan_devices() {
  const vulkan::Instance instance(vulkan::validation_requested());
  std::vector<DeviceInfo> devices;
  for (const vulkan::Adapter& adapter : find_adapters(instance)) devices.push_back(adapter.info);
  return devices;
}

std::shared_ptr<Backend> make_vulkan_backend(const BackendOptions& options) {
  return vulkan::make_backend_on(vulkan::shared_device(options), options.precision);
}

std::vector<PeakKernel> make_vulkan_peaks(const BackendOptions& options, int64_t memory_bytes) {
  return vulkan::peak_kernels(vulkan::shared_device(options), memory_bytes);
}

}  // namespace nybble
