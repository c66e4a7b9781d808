#include "scripted_backend.h"

#include "backends/registry.h"

namespace nybble::bench {
namespace {

class ScriptedRecording : public Recording {
 public:
  ScriptedRecording(Script& script, std::unique_ptr<Recording> inner, const Plan& plan)
      : script_(script), inner_(std::move(inner)), launches_(inner_->launches()) {
    for (const Step& step : plan.steps) {
      for (const TensorRef& ref : step.operands) {
        if (ref.storage == Storage::Input && ref.buffer == 0) input_bytes_ = ref.extent;
      }
      if (step.output.storage == Storage::Output && step.output.buffer == 0)
        output_bytes_ = step.output.extent;
    }
    for (Launch& launch : launches_) launch.name = script.name(launch);
  }

  const std::vector<Launch>& launches() const override { return launches_; }

  void enqueue(Queue& queue, const Bindings& bindings, std::span<LaunchTime> times) override {
    ++script_.runs;
    if (script_.writes_outputs) inner_->enqueue(queue, bindings, {});
    const double start_us = script_.clock_us;
    for (size_t i = 0; i < launches_.size(); ++i) {
      const double duration_us = script_.duration_us(launches_[i]);
      if (!times.empty()) times[i] = {script_.clock_us - start_us, duration_us};
      script_.clock_us += duration_us + (times.empty() ? 0 : script_.timer_cost_us);
    }
    if (script_.after_run) {
      script_.after_run({bindings.inputs[0].host, input_bytes_}, {bindings.outputs[0].host, output_bytes_});
    }
  }

 private:
  Script& script_;
  std::unique_ptr<Recording> inner_;
  std::vector<Launch> launches_;
  size_t input_bytes_ = 0, output_bytes_ = 0;
};

class ScriptedPartition : public Partition {
 public:
  ScriptedPartition(Script& script, std::unique_ptr<Partition> inner)
      : script_(script), inner_(std::move(inner)) {}

  std::unique_ptr<Recording> record(const Plan& plan) const override {
    return std::make_unique<ScriptedRecording>(script_, inner_->record(plan), plan);
  }

 private:
  Script& script_;
  std::unique_ptr<Partition> inner_;
};

class ScriptedBackend : public Backend {
 public:
  explicit ScriptedBackend(Script& script) : script_(script) {}

  const DeviceInfo& device() const override { return inner_->device(); }
  std::optional<std::string> refusal(const Graph&, NodeId) const override { return {}; }
  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    ++script_.compilations;
    for (const NodeId id : nodes) {
      for (const NodeId operand : graph[id].operands) {
        if (graph.is_constant(operand)) script_.constants.push_back(graph.constant(operand).clone());
      }
    }
    return std::make_unique<ScriptedPartition>(script_, inner_->compile(graph, nodes));
  }

 private:
  Script& script_;
  std::shared_ptr<Backend> inner_ = make_backend("reference", {});
};

}  // namespace

ModelOptions Script::options(int64_t rotation_bytes) {
  return {.backend = std::make_shared<ScriptedBackend>(*this), .rotation_bytes = rotation_bytes};
}

Schedule Script::schedule() {
  return {.clock_us = [this] { return clock_us; }};
}

Benchmark Script::benchmark(std::string_view line) {
  return case_benchmark(harness::parse_case_line(line).at(0), options());
}

CaseResult Script::measure(std::string_view line) {
  return bench::measure(*benchmark(line).make(), schedule());
}

}  // namespace nybble::bench
