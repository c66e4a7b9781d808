#include "runtime/control.h"

#include <algorithm>

#include "base/clock.h"
#include "ir/routine.h"
#include "runtime/routines.h"

namespace nybble {
namespace {

class ControlRecording : public Recording {
 public:
  ControlRecording(const ControlBackend& backend, const Graph& graph, const TensorsByNode& constants,
                   Plan plan)
      : backend_(backend), graph_(graph), constants_(constants), plan_(std::move(plan)) {
    for (int64_t bytes : plan_.arena_bytes) arena_.push_back(allocate_bytes(bytes));
    for (const Step& step : plan_.steps) {
      const auto* control = std::get_if<Control>(step.op);
      if (control == nullptr) {
        launches_.push_back({"control_result", step.node, {Role::Layout, 0, 2 * step.output.extent}});
      } else {
        launches_.push_back({control->routine->kind == Routine::Kind::Loop ? "loop" : "branch",
                             step.node,
                             {Role::Compute, 0, step.work.bytes}});
      }
    }
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           std::span<LaunchTime> times) override {
    auto tensor_of = [&](const TensorRef& ref) {
      const void* start = ref.storage == Storage::Input    ? inputs[ref.buffer]
                          : ref.storage == Storage::Output ? outputs[ref.buffer]
                          : ref.storage == Storage::Arena  ? arena_[ref.buffer].get()
                                                           : constants_.at(ref.buffer).data();
      return Tensor(ref.dtype, ref.shape, static_cast<const std::byte*>(start) + ref.offset, nullptr);
    };
    auto elapsed_us = [start = steady_clock_us()] { return steady_clock_us() - start; };
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      const double start_us = elapsed_us();
      Tensors operands;
      for (const TensorRef& ref : step.operands) operands.push_back(tensor_of(ref));
      Tensor output = tensor_of(step.output);
      const auto* result = std::get_if<ControlResult>(step.op);
      if (result == nullptr) values_[step.node] = run_routine(step, operands);
      const Tensor& value = result != nullptr ? result_of(operands[0], *result) : values_[step.node];
      if (value.shape() != output.shape()) {
        fail(ErrorKind::Internal, "a body gave {} where {} was planned", to_string(value.shape()),
             to_string(output.shape()));
      }
      std::copy_n(value.data(), value.byte_size(), output.mutable_data());
      if (!times.empty()) times[i] = {start_us, elapsed_us() - start_us};
    }
  }

 private:
  Tensor run_routine(const Step& step, const Tensors& operands) const try {
    return run_control(std::get<Control>(*step.op), operands, [&](size_t body, const Tensors& inputs) {
      return backend_.body(step.node, body).run(inputs);
    });
  } catch (const BrokenAssumption&) {
    throw;
  } catch (const Error& error) {
    throw error.within(graph_.describe(graph_[step.node].origin));
  }

  const ControlBackend& backend_;
  const Graph& graph_;
  const TensorsByNode& constants_;
  Plan plan_;
  std::vector<std::shared_ptr<std::byte>> arena_;
  std::vector<Launch> launches_;
  TensorsByNode values_;  // Their results wait here until a later phase has room for them.
};

class ControlPartition : public Partition {
 public:
  ControlPartition(const ControlBackend& backend, const Graph& graph, std::span<const NodeId> nodes)
      : backend_(backend), graph_(graph) {
    for (NodeId id : nodes) {
      for (NodeId operand : graph[id].operands) {
        if (graph.is_constant(operand)) constants_[operand] = graph.constant(operand).clone();
      }
    }
  }

  std::unique_ptr<Executor> make_executor() const override { return std::make_unique<Recorder>(*this); }

 private:
  class Recorder : public Executor {
   public:
    explicit Recorder(const ControlPartition& partition) : partition_(partition) {}

    std::unique_ptr<Recording> record(const Plan& plan) override {
      return std::make_unique<ControlRecording>(partition_.backend_, partition_.graph_, partition_.constants_,
                                                plan);
    }

   private:
    const ControlPartition& partition_;
  };

  const ControlBackend& backend_;
  const Graph& graph_;
  TensorsByNode constants_;
};

}  // namespace

bool is_control(const Node& node) { return node.as<Control>() || node.as<ControlResult>(); }

ControlBackend::ControlBackend(const Graph& graph, std::shared_ptr<Backend> chosen,
                               const SessionOptions& options)
    : chosen_(std::move(chosen)) {
  for (NodeId id : graph.live_nodes()) {
    const auto* control = graph[id].as<Control>();
    if (control == nullptr) continue;
    try {
      for (const Body& body : control->routine->bodies)
        bodies_[id].push_back(std::make_unique<Program>(body.graph, chosen_, options));
    } catch (const Error& error) {
      throw error.within(graph.describe(graph[id].origin));
    }
  }
}

std::optional<std::string> ControlBackend::refusal(const Graph& graph, NodeId node) const {
  return is_control(graph[node]) ? std::nullopt : std::optional("it is neither a branch nor a loop");
}

std::unique_ptr<Partition> ControlBackend::compile(const Graph& graph, std::span<const NodeId> nodes) const {
  return std::make_unique<ControlPartition>(*this, graph, nodes);
}

void ControlBackend::add_fallbacks(const Graph& graph, std::vector<Placement>& placement) const {
  for (const auto& [id, programs] : bodies_) {
    for (const auto& program : programs) {
      for (const Placement& inner : program->placement()) {
        if (inner.backend == device().backend || graph[id].origin < 0) continue;
        Placement& entry = placement[graph[id].origin];
        entry = {entry.name, entry.op_type, inner.backend,
                 text("in its body, node '{}' ({}): {}", inner.name, inner.op_type, inner.reason)};
      }
    }
  }
}

}  // namespace nybble
