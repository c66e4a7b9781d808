#include "backends/reference/reference_backend.h"

#include <unordered_map>

#include "backends/reference/kernels.h"
#include "base/clock.h"
#include "base/error.h"

namespace nybble {
namespace {

using Constants = std::unordered_map<NodeId, Tensor>;

class ReferenceRecording : public Recording {
 public:
  ReferenceRecording(const Graph& graph, const Constants& constants, Plan plan)
      : graph_(graph), constants_(constants), plan_(std::move(plan)) {
    for (const Step& step : plan_.steps)
      launches_.push_back({text("reference_{}", name_of(*step.op)), step.node, step.work});
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void enqueue(Queue& /*queue*/, const Bindings& bindings, std::span<LaunchTime> times) override {
    auto address = [&](const TensorRef& ref) -> const void* {
      if (!ref.present()) return nullptr;
      if (ref.storage == Storage::Constant) return constants_.at(ref.buffer).data() + ref.offset;
      return bindings.of(ref.storage, ref.buffer).host + ref.offset;
    };
    auto elapsed_us = [start = steady_clock_us()] { return steady_clock_us() - start; };

    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      const double start_us = elapsed_us();
      std::vector<reference::Operand> operands;
      for (const TensorRef& ref : step.operands) {
        operands.push_back({{ref.shape, ref.strides, ref.first}, ref.dtype, address(ref), ref.present()});
      }
      Tensor output(step.output.dtype, step.output.shape, address(step.output), nullptr);
      try {
        reference::compute(*step.op, operands, output);
      } catch (const Error& error) {
        throw error.within(graph_.describe(graph_[step.node].origin));
      }
      if (!times.empty()) times[i] = {start_us, elapsed_us() - start_us};
    }
  }

 private:
  const Graph& graph_;
  const Constants& constants_;
  Plan plan_;
  std::vector<Launch> launches_;
};

class ReferencePartition : public Partition {
 public:
  ReferencePartition(const Graph& graph, std::span<const NodeId> nodes) : graph_(graph) {
    for (NodeId id : nodes) {
      for (NodeId operand : graph[id].operands) {
        if (graph.is_constant(operand) && !constants_.contains(operand))
          constants_[operand] = graph.constant(operand).clone();
      }
    }
  }

  std::unique_ptr<Recording> record(const Plan& plan) const override {
    return std::make_unique<ReferenceRecording>(graph_, constants_, plan);
  }

 private:
  const Graph& graph_;
  Constants constants_;
};

class ReferenceBackend : public Backend {
 public:
  const DeviceInfo& device() const override { return device_; }
  std::optional<std::string> refusal(const Graph&, NodeId) const override { return {}; }
  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    return std::make_unique<ReferencePartition>(graph, nodes);
  }

 private:
  DeviceInfo device_ = list_reference_devices()[0];
};

}  // namespace

std::vector<DeviceInfo> list_reference_devices() {
  return {{.backend = "reference", .name = "plain loops in double and int64", .threads = 1}};
}

std::shared_ptr<Backend> make_reference_backend(const BackendOptions& options) {
  if (options.device.value_or(0) != 0)
    fail(ErrorKind::InvalidArgument, "the reference backend has only device 0, not {}", *options.device);
  return std::make_shared<ReferenceBackend>();
}

}  // namespace nybble
