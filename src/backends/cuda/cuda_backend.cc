#include "backends/cuda/cuda_backend.h"

#include <map>
#include <numeric>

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

// One caller's stream, and the memory that its recordings share. A later one may move that.
struct Context {
  explicit Context(const Device& device) : stream(device), timer(device, stream) {}

  Stream stream;
  LaunchTimer timer;
  Owned memory;
  int64_t memory_bytes = 0;
};

class CudaRecording : public Recording {
 public:
  CudaRecording(const Compiled& compiled, Context& context, Plan plan)
      : compiled_(compiled), context_(context), plan_(std::move(plan)) {
    int64_t workspace = kAlignment;
    for (const Step& step : plan_.steps) {
      if (is_norm(step)) workspace = std::max(workspace, workspace_bytes(problem_of(step), compiled.target));
    }
    int64_t bytes = round_up(workspace, kAlignment);
    for (const auto& [storage, sizes] : {std::pair{Storage::Input, &plan_.input_bytes},
                                         {Storage::Output, &plan_.output_bytes},
                                         {Storage::Arena, &plan_.arena_bytes}}) {
      for (const int64_t size : *sizes)
        offsets_[storage].push_back(std::exchange(bytes, checked_add(bytes, round_up(size, kAlignment))));
    }
    if (bytes > context.memory_bytes) {
      context.memory = allocate(compiled.device, bytes);
      context.memory_bytes = bytes;
    }
    list_launches();
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           std::span<LaunchTime> times) override {
    const Stream& stream = context_.stream;
    auto mark = [&] {
      if (!times.empty()) context_.timer.mark();
    };
    context_.timer.restart();
    mark();
    for (size_t i = 0; i < inputs.size(); ++i)
      stream.copy(start_of(Storage::Input, i), inputs[i], plan_.input_bytes[i]);
    mark();
    for (const Step& step : plan_.steps) {
      if (!is_norm(step)) {
        stream.copy(address_of(step.output), address_of(step.operands[0]), step.output.extent);
        mark();
        continue;
      }
      const NormForward call = call_of(step);
      for (const KernelLaunch& launch : plan_norm(call, compiled_.target)) {
        compiled_.device.launch(stream.handle(), launch, call);
        mark();
      }
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      stream.copy(outputs[i], start_of(Storage::Output, i), plan_.output_bytes[i]);
    mark();
    stream.wait();
    for (size_t i = 0; i < times.size(); ++i) times[i] = context_.timer.time_of(i);
  }

 private:
  // Any other step is a Reshape that has to move its data.
  static bool is_norm(const Step& step) { return channel_norm_of(*step.op) != nullptr; }

  static NormProblem problem_of(const Step& step) {
    return norm_problem(*step.op, step.operands[0].dtype, step.operands[0].shape);
  }

  void list_launches() {
    auto transfer = [&](const char* name, const std::vector<int64_t>& sizes) {
      launches_.push_back({name, kAbsent, {Role::Transfer, 0, std::reduce(sizes.begin(), sizes.end())}});
    };
    transfer("Upload", plan_.input_bytes);
    for (const Step& step : plan_.steps) {
      const std::vector<Launch> own =
          is_norm(step) ? launches_of(plan_norm(call_of(step), compiled_.target), "", step.node, step.work)
                        : std::vector<Launch>{{"copy", step.node, step.work}};
      launches_.insert(launches_.end(), own.begin(), own.end());
    }
    transfer("Download", plan_.output_bytes);
  }

  std::byte* start_of(Storage storage, size_t buffer) const {
    void* start = storage == Storage::Constant ? compiled_.constants.at(static_cast<NodeId>(buffer)).get()
                                               : context_.memory.get();
    return static_cast<std::byte*>(start) + (storage == Storage::Constant ? 0 : offsets_.at(storage)[buffer]);
  }

  void* address_of(const TensorRef& ref) const {
    return ref.present() ? start_of(ref.storage, ref.buffer) + ref.offset : nullptr;
  }

  NormForward call_of(const Step& step) const {
    const auto operand = [&](int slot) { return address_of(step.operands[slot]); };
    return norm_forward_of(*step.op, problem_of(step), operand, address_of(step.output),
                           context_.memory.get());
  }

  const Compiled& compiled_;
  Context& context_;
  Plan plan_;
  std::map<Storage, std::vector<int64_t>> offsets_;  // Into the context's memory, after the workspace.
  std::vector<Launch> launches_;
};

class CudaExecutor : public Executor {
 public:
  explicit CudaExecutor(const Compiled& compiled) : compiled_(compiled), context_(compiled.device) {}

  std::unique_ptr<Recording> record(const Plan& plan) override {
    return std::make_unique<CudaRecording>(compiled_, context_, plan);
  }

 private:
  const Compiled& compiled_;
  Context context_;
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

  std::unique_ptr<Executor> make_executor() const override {
    return std::make_unique<CudaExecutor>(compiled_);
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
