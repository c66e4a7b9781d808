#include "backends/cuda/cuda_backend.h"

#include <map>
#include <mutex>

#include "backends/cuda/launch_timer.h"
#include "backends/norm_problem.h"
#include "base/arithmetic.h"

namespace nybble {
namespace cuda {
namespace {

constexpr int64_t kAlignment = 256;

struct Compiled {
  const Device& device;
  Target target;
  std::map<NodeId, Owned> constants;
};

class CudaBuffer : public Buffer {
 public:
  CudaBuffer(std::shared_ptr<const nybble::Device> owner, const Device& device, int64_t bytes)
      : Buffer(owner.get(), bytes), owner_(std::move(owner)), memory_(allocate(device, bytes)) {}

  static std::byte* pointer_to(const Address& address) {
    if (!address.buffer) return address.host;
    return static_cast<std::byte*>(static_cast<CudaBuffer&>(*address.buffer).memory_.get()) + address.offset;
  }

 private:
  std::shared_ptr<const nybble::Device> owner_;
  Owned memory_;
};

// The stream is waited for after each piece of work, so there is never an event.
class CudaQueue : public Queue {
 public:
  explicit CudaQueue(const Device& device) : stream(device), timer(device, stream) {}

  void copy(const Address& to, const Address& from, int64_t bytes) override {
    stream.copy(CudaBuffer::pointer_to(to), CudaBuffer::pointer_to(from), bytes);
    stream.wait();
  }

  Stream stream;
  LaunchTimer timer;
};

class Accelerator : public nybble::Device, public std::enable_shared_from_this<Accelerator> {
 public:
  explicit Accelerator(const cuda::Device& device) : device_(device) {}

  static std::shared_ptr<const Accelerator> of(const cuda::Device& device) {
    static std::mutex mutex;
    static auto& all = *new std::map<const cuda::Device*, std::shared_ptr<const Accelerator>>;
    const std::scoped_lock lock(mutex);
    return all.try_emplace(&device, std::make_shared<Accelerator>(device)).first->second;
  }

  std::string name() const override { return text("cuda device {}", device_.index()); }
  std::shared_ptr<Buffer> allocate(int64_t bytes) const override {
    return std::make_shared<CudaBuffer>(shared_from_this(), device_,
                                        round_up(std::max<int64_t>(bytes, 1), kAlignment));
  }
  std::unique_ptr<Queue> make_queue() const override { return std::make_unique<CudaQueue>(device_); }

 private:
  const cuda::Device& device_;
};

class CudaRecording : public Recording {
 public:
  CudaRecording(const Compiled& compiled, Plan plan) : compiled_(compiled), plan_(std::move(plan)) {
    for (const Transfer& transfer : plan_.uploads) launches_.push_back({"Upload", kAbsent, transfer.work});
    for (const Step& step : plan_.steps) {
      if (!is_norm(step)) {
        launches_.push_back({"copy", step.node, step.work});
        continue;
      }
      workspace_ = std::max(workspace_, workspace_bytes(problem_of(step), compiled.target));
      // Kernels are chosen by the pointers' alignment, which is the same for any binding.
      auto aligned = [](const TensorRef& ref) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return ref.present() ? reinterpret_cast<void*>(kAlignment) : nullptr;
      };
      std::ranges::copy(
          launches_of(plan_norm(call_of(step, aligned, nullptr), compiled.target), "", step.node, step.work),
          std::back_inserter(launches_));
    }
    for (const Transfer& transfer : plan_.downloads)
      launches_.push_back({"Download", kAbsent, transfer.work});
  }

  const std::vector<Launch>& launches() const override { return launches_; }
  int64_t scratch_bytes() const override { return workspace_; }

  void enqueue(Queue& given, const Bindings& bindings, std::span<LaunchTime> times) override {
    auto& queue = static_cast<CudaQueue&>(given);
    const Stream& stream = queue.stream;
    auto address_of = [&](const TensorRef& ref) -> std::byte* {
      if (!ref.present()) return nullptr;
      if (ref.storage != Storage::Constant)
        return CudaBuffer::pointer_to(bindings.of(ref.storage, ref.buffer)) + ref.offset;
      return static_cast<std::byte*>(compiled_.constants.at(ref.buffer).get()) + ref.offset;
    };
    auto mark = [&] {
      if (!times.empty()) queue.timer.mark();
    };
    queue.timer.restart();
    mark();
    for (const Transfer& transfer : plan_.uploads) {
      for (const Transfer::Part& part : transfer.parts)
        stream.copy(address_of(transfer.range) + part.offset, bindings.inputs[part.number].host, part.bytes);
      mark();
    }
    for (const Step& step : plan_.steps) {
      if (!is_norm(step)) {
        stream.copy(address_of(step.output), address_of(step.operands[0]), step.output.extent);
        mark();
        continue;
      }
      const NormForward call = call_of(step, address_of, CudaBuffer::pointer_to(bindings.scratch));
      for (const KernelLaunch& launch : plan_norm(call, compiled_.target)) {
        compiled_.device.launch(stream.handle(), launch, call);
        mark();
      }
    }
    for (const Transfer& transfer : plan_.downloads) {
      for (const Transfer::Part& part : transfer.parts)
        stream.copy(bindings.outputs[part.number].host, address_of(transfer.range) + part.offset, part.bytes);
      mark();
    }
    stream.wait();
    for (size_t i = 0; i < times.size(); ++i) times[i] = queue.timer.time_of(i);
  }

 private:
  // Any other step is a Reshape that has to move its data.
  static bool is_norm(const Step& step) { return channel_norm_of(*step.op) != nullptr; }

  static NormProblem problem_of(const Step& step) {
    return norm_problem(*step.op, step.operands[0].dtype, step.operands[0].shape);
  }

  static NormForward call_of(const Step& step, const std::function<void*(const TensorRef&)>& address_of,
                             void* workspace) {
    const auto operand = [&](int slot) { return address_of(step.operands[slot]); };
    return norm_forward_of(*step.op, problem_of(step), operand, address_of(step.output), workspace);
  }

  const Compiled& compiled_;
  Plan plan_;
  int64_t workspace_ = kAlignment;
  std::vector<Launch> launches_;
};

class CudaPartition : public Partition {
 public:
  CudaPartition(const Device& device, const Target& target, const Graph& graph, std::span<const NodeId> nodes)
      : compiled_{device, target} {
    const Stream stream(device);
    for (const NodeId id : nodes) {
      for (const NodeId operand : graph[id].operands) {
        if (!graph.is_constant(operand) || compiled_.constants.contains(operand)) continue;
        const Tensor value = graph.constant(operand);
        const Owned& memory = compiled_.constants[operand] = allocate(device, value.byte_size());
        stream.copy(memory.get(), value.data(), value.byte_size());
        stream.wait();
      }
    }
  }

  std::unique_ptr<Recording> record(const Plan& plan) const override {
    return std::make_unique<CudaRecording>(compiled_, plan);
  }

 private:
  Compiled compiled_;
};

DeviceInfo info_of(const DeviceDescription& description, int index, Path path) {
  return {.backend = "cuda",
          .index = index,
          .kind = description.emulated ? DeviceKind::SoftwareGpu : DeviceKind::Gpu,
          .name = description.name,
          .driver = text("CUDA {}.{}", description.driver / 1000, description.driver % 1000 / 10),
          .variants = {kPathNames.begin(), kPathNames.end()},
          .variant = std::string(kPathNames[static_cast<int>(path)])};
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options)
      : device_(Device::open(options.device.value_or(0))),
        target_(device_.target_for(options.variant)),
        info_(info_of(device_.description(), device_.index(), target_.path)) {}

  const DeviceInfo& device() const override { return info_; }
  const nybble::Device* accelerator() const override { return accelerator_.get(); }
  MemoryRules memory_rules() const override { return {.alignment = kAlignment}; }

  std::optional<std::string> refusal(const Graph& graph, NodeId id) const override {
    const Node& node = graph[id];
    if (node.as<Reshape>()) return {};
    if (channel_norm_of(node.op) == nullptr)
      return "it has kernels only for GroupNorm and BatchNorm; whole models use vulkan";
    if (graph.dtype(node.operands[0]) == DType::F64)
      return text("there is no {} kernel for float64", name_of(node.op));
    return {};
  }

  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    return std::make_unique<CudaPartition>(device_, target_, graph, nodes);
  }

 private:
  const Device& device_;
  Target target_;
  DeviceInfo info_;
  std::shared_ptr<const Accelerator> accelerator_ = Accelerator::of(device_);
};

}  // namespace
}  // namespace cuda

std::vector<DeviceInfo> list_cuda_devices() {
  std::vector<DeviceInfo> devices;
  for (const cuda::DeviceDescription& description : cuda::describe_devices())
    devices.push_back(cuda::info_of(description, static_cast<int>(devices.size()), cuda::path_named("")));
  return devices;
}

std::shared_ptr<Backend> make_cuda_backend(const BackendOptions& options) {
  return std::make_shared<cuda::CudaBackend>(options);
}

// Norms are bound by memory alone.
std::vector<PeakKernel> make_cuda_peaks(const BackendOptions& options, int64_t memory_bytes) {
  const cuda::Device& device = cuda::Device::open(options.device.value_or(0));
  const int64_t half = round_up(memory_bytes / 2, cuda::kAlignment);
  const std::shared_ptr<void> memory = cuda::allocate(device, 2 * half);
  const auto stream = std::make_shared<cuda::Stream>(device);
  const auto copy = [=] {
    auto* start = static_cast<std::byte*>(memory.get());
    return 2 * static_cast<double>(half) / stream->time([&] { stream->copy(start + half, start, half); });
  };
  return {{Resource::Memory, copy}};
}

}  // namespace nybble
