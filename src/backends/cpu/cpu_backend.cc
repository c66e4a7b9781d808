#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <unordered_map>

#include "backends/cpu/operator.h"
#include "base/clock.h"
#include "base/cpu_info.h"
#include "ir/constant_key.h"

namespace nybble {
namespace cpu {
namespace {

// Below both of these, a step takes about as long as handing it to other threads.
constexpr int64_t kParallelBytes = 48 << 10;
constexpr int64_t kParallelFlops = 400'000;

class CpuPartition : public Partition {
 public:
  CpuPartition(const Graph& graph, std::span<const NodeId> nodes, const InstructionSet& isa,
               Precision precision, ThreadPool& pool)
      : graph_(graph), isa_(isa), pool_(pool), store_(graph.stored_bytes(), pool) {
    binders_.reserve(nodes.size());
    for (; !nodes.empty(); nodes = nodes.subspan(1)) {
      graph.prefetch(nodes);
      const NodeId id = nodes.front();
      Compilation context{graph, graph[id], isa, precision, pool, store_};
      binders_[id] = compile_node(context);
      for (size_t slot = 0; slot < context.taken.size(); ++slot) {
        if (!context.taken[slot]) keep_if_constant(graph[id].operands[slot]);
      }
    }
    store_.finish();
  }

  std::unique_ptr<Recording> record(const Plan& plan) const override;

  const Graph& graph() const { return graph_; }
  ThreadPool& pool() const { return pool_; }
  Kernel bind(const Step& step) const {
    return std::holds_alternative<Copy>(*step.op) ? bind_copy(step, isa_.layout)
                                                  : binders_.at(step.node)(step);
  }

  // Null if every user packed it.
  const std::byte* constant(NodeId id) const {
    const auto found = constants_.find(id);
    return found == constants_.end() ? nullptr : found->second;
  }

 private:
  void keep_if_constant(NodeId id) {
    if (!graph_.is_constant(id) || constants_.contains(id)) return;
    constants_[id] = store_.shared(key_of(graph_, id), [&](const WeightStore::Allocate& allocate) {
      const Tensor value = graph_.constant(id);
      std::copy_n(value.data(), value.byte_size(), allocate(value.byte_size()));
    });
  }

  const Graph& graph_;
  const InstructionSet& isa_;
  ThreadPool& pool_;
  WeightStore store_;
  std::unordered_map<NodeId, Binder> binders_;
  std::unordered_map<NodeId, const std::byte*> constants_;
};

class CpuRecording : public Recording {
 public:
  CpuRecording(const CpuPartition& partition, const Plan& plan) : partition_(partition) {
    commands_.reserve(plan.steps.size());
    launches_.reserve(plan.steps.size());
    for (const Step& step : plan.steps) {
      const bool parallel = step.work.bytes >= kParallelBytes || step.work.flops >= kParallelFlops;
      Command& command = commands_.emplace_back(
          Command{partition.bind(step), parallel ? &partition.pool() : &caller_only_, place_of(step.output)});
      for (const TensorRef& operand : step.operands) command.operands.push_back(place_of(operand));
      Kernel& kernel = command.kernel;
      kernel.shared_scratch = round_up(kernel.shared_scratch, kCacheLine);
      kernel.thread_scratch = round_up(kernel.thread_scratch, kCacheLine);
      thread_stride_ = std::max(thread_stride_, kernel.thread_scratch);
      shared_scratch_ = std::max(shared_scratch_, kernel.shared_scratch);
      addresses_.resize(std::max(addresses_.size(), step.operands.size()));
      launches_.push_back({kernel.name, step.node, step.work});
    }
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  // One stride for all steps keeps each thread's scratch in its own cache.
  int64_t scratch_bytes() const override {
    return checked_add(shared_scratch_, checked_multiply(thread_stride_, partition_.pool().size()));
  }

  void enqueue(Queue& /*queue*/, const Bindings& bindings, std::span<LaunchTime> times) override {
    const double start_us = times.empty() ? 0 : steady_clock_us();
    double elapsed_us = 0;
    for (size_t i = 0; i < commands_.size(); ++i) {
      try {
        execute(commands_[i], bindings);
      } catch (const Error& error) {
        const Graph& graph = partition_.graph();
        throw error.within(graph.describe(graph[launches_[i].node].origin));
      }
      if (times.empty()) continue;
      const double now_us = steady_clock_us() - start_us;
      times[i] = {elapsed_us, now_us - elapsed_us};
      elapsed_us = now_us;
    }
  }

 private:
  struct Place {
    Storage storage;
    int32_t buffer;
    int64_t offset;
    const std::byte* constant;
  };

  struct Command {
    Kernel kernel;
    ThreadPool* pool;
    Place output;
    std::vector<Place> operands;
  };

  Place place_of(const TensorRef& ref) const {
    return {ref.storage, ref.buffer, ref.offset + ref.first * size_of(ref.dtype),
            ref.storage == Storage::Constant ? partition_.constant(ref.buffer) : nullptr};
  }

  void execute(const Command& command, const Bindings& bindings) {
    const auto address = [&](const Place& place) {
      const bool is_bound = place.storage != Storage::Constant && place.storage != Storage::Absent;
      const std::byte* start = is_bound ? bindings.of(place.storage, place.buffer).host : place.constant;
      return start == nullptr ? nullptr : start + place.offset;
    };
    std::ranges::transform(command.operands, addresses_.begin(), address);
    std::byte* scratch = bindings.scratch.host;
    command.kernel.run({addresses_.data(), const_cast<std::byte*>(address(command.output)), *command.pool,
                        scratch + thread_stride_ * partition_.pool().size(), scratch, thread_stride_});
  }

  const CpuPartition& partition_;
  ThreadPool caller_only_{1};
  int64_t thread_stride_ = 0;
  int64_t shared_scratch_ = 0;
  std::vector<Command> commands_;
  std::vector<Launch> launches_;
  std::vector<const std::byte*> addresses_;
};

std::unique_ptr<Recording> CpuPartition::record(const Plan& plan) const {
  return std::make_unique<CpuRecording>(*this, plan);
}

DeviceInfo describe_device(std::string_view variant) {
  DeviceInfo device{.backend = "cpu", .name = cpu_name(), .threads = usable_cores()};
  for (const InstructionSet& isa : instruction_sets()) device.variants.emplace_back(isa.name);
  const InstructionSet& isa = instruction_set_named(variant);
  device.variant = isa.name;
  if (isa.half_gemm != nullptr) device.fast_operands = isa.half_gemm->operands;
  return device;
}

class CpuBackend : public Backend {
 public:
  CpuBackend(DeviceInfo device, Precision precision)
      : device_(std::move(device)),
        isa_(instruction_set_named(device_.variant)),
        precision_(precision),
        pool_(device_.threads) {}

  const DeviceInfo& device() const override { return device_; }

  Target target() const override {
    Target target = Backend::target();
    target.widens_weights = target.varies_weights_freely = target.reads_planes = target.chains_floats = true;
    target.chains_integers = isa_.integer_gemm.expand != nullptr;
    // The layers before a pool and after a gate are deep enough to gain more from 16 bits.
    target.chains_pools = target.chains_gates = precision_ == Precision::Exact || isa_.half_gemm == nullptr;
    return target;
  }

  std::optional<std::string> refusal(const Graph& graph, NodeId node) const override {
    return refusal_of(graph, graph[node]);
  }

  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    return std::make_unique<CpuPartition>(graph, nodes, isa_, precision_, pool_);
  }

 private:
  DeviceInfo device_;
  const InstructionSet& isa_;
  Precision precision_;
  mutable ThreadPool pool_;
};

}  // namespace
}  // namespace cpu

std::vector<DeviceInfo> list_cpu_devices() { return {cpu::describe_device("")}; }

std::shared_ptr<Backend> make_cpu_backend(const BackendOptions& options) {
  if (options.device.value_or(0) != 0)
    fail(ErrorKind::InvalidArgument, "the cpu backend has only device 0, not {}", *options.device);
  if (options.threads > ThreadPool::kLargest)
    fail(ErrorKind::InvalidArgument, "threads must be at most {}, but is {}", ThreadPool::kLargest,
         options.threads);
  DeviceInfo device = cpu::describe_device(options.variant);
  if (options.threads > 0) device.threads = options.threads;
  return std::make_shared<cpu::CpuBackend>(std::move(device), options.precision);
}

}  // namespace nybble
