#include "runtime/control.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/cancel.h"
#include "ir/routine.h"

namespace nybble {
namespace {

using Tensors = std::vector<Tensor>;

Tensors call(const Program& program, const Body& body, const Tensors& operands) {
  Tensors inputs;
  inputs.reserve(body.slots.size());
  for (int slot : body.slots) inputs.push_back(operands[slot]);
  return program.run(inputs);
}

Tensor slice_of(const Tensor& whole, int64_t index) {
  return {whole.dtype(),
          {whole.shape().begin() + 1, whole.shape().end()},
          whole.data() + index * (whole.byte_size() / whole.shape()[0]),
          nullptr};
}

// Grows by one piece for each step.
class Stack {
 public:
  explicit Stack(const TensorType& piece) : dtype_(piece.dtype) {
    for (const Dim& size : piece.dims) shape_.push_back(size.known().value_or(0));
  }

  void push(const Tensor& piece) {
    if (count_++ == 0) shape_ = piece.shape();
    if (piece.shape() != shape_) {
      fail(ErrorKind::InvalidArgument, "the loop stacks an output whose shape changes from {} to {}",
           to_string(shape_), to_string(piece.shape()));
    }
    bytes_->insert(bytes_->end(), piece.data(), piece.data() + piece.byte_size());
  }

  Tensor whole() const {
    Shape shape = shape_;
    shape.insert(shape.begin(), count_);
    return {dtype_, shape, bytes_->data(), bytes_};
  }

 private:
  DType dtype_;
  Shape shape_;
  int64_t count_ = 0;
  std::shared_ptr<std::vector<std::byte>> bytes_ = std::make_shared<std::vector<std::byte>>();
};

Tensors run_loop(const Routine& routine, const Program& program, const Tensors& operands) {
  Tensors frame = operands;
  frame[0] = Tensor(DType::I64, {});
  const std::span carried = std::span(frame).subspan(1, routine.carried);
  for (Tensor& value : carried) value = value.clone();  // They are the results if no step runs.
  std::vector<Stack> stacks;
  for (const GraphOutput& output : std::span(program.graph().outputs()).subspan(routine.carried))
    stacks.emplace_back(program.graph()[output.node].type);

  for (int64_t step = 0, limit = operands[0].integer(0); step < limit; ++step) {
    throw_if_cancelled();
    if (routine.stops_early && carried[0].integer(0) == 0) break;
    frame[0].set_integer(0, step);
    for (int slot = 1 + routine.carried; slot <= routine.carried + routine.scanned; ++slot)
      frame[slot] = slice_of(operands[slot], step);
    Tensors outputs = call(program, routine.bodies[0], frame);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(outputs[routine.carried + i]);
    std::move(outputs.begin(), outputs.begin() + routine.carried, carried.begin());
  }
  Tensors results(carried.begin(), carried.end());
  for (const Stack& stack : stacks) results.push_back(stack.whole());
  return results;
}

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
    auto elapsed_us = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    };
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      const double start_us = elapsed_us();
      Tensors operands;
      for (const TensorRef& ref : step.operands) operands.push_back(tensor_of(ref));
      Tensor output = tensor_of(step.output);
      if (const auto* result = std::get_if<ControlResult>(step.op)) {
        fetch(operands[0], result->index, output);
      } else {
        publish(results_[step.node] = run_routine(step, operands), output);
      }
      if (!times.empty()) times[i] = {start_us, elapsed_us() - start_us};
    }
  }

 private:
  Tensors run_routine(const Step& step, const Tensors& operands) const try {
    const Routine& routine = *std::get<Control>(*step.op).routine;
    if (routine.kind == Routine::Kind::Loop) return run_loop(routine, backend_.body(step.node, 0), operands);
    const size_t taken = operands[0].integer(0) != 0 ? 1 : 0;
    return call(backend_.body(step.node, taken), routine.bodies[taken], operands);
  } catch (const BrokenAssumption&) {
    throw;
  } catch (const Error& error) {
    throw error.within(graph_.describe(graph_[step.node].origin));
  }

  // The results wait here until a later phase has room for them. The first element says where.
  static void publish(Tensors& results, Tensor& header) {
    Tensor* first = results.data();
    std::memcpy(header.mutable_data(), static_cast<const void*>(&first), sizeof(void*));
    int64_t* sizes = header.mutable_data<int64_t>() + 1;
    for (const Tensor& result : results) sizes = std::ranges::copy(result.shape(), sizes).out;
  }

  static void fetch(const Tensor& header, int index, Tensor& output) {
    Tensor* first = nullptr;
    std::memcpy(static_cast<void*>(&first), header.data(), sizeof(void*));
    const Tensor result = std::exchange(first[index], {});
    if (result.shape() != output.shape()) {
      fail(ErrorKind::Internal, "a body gave {} where {} was planned", to_string(result.shape()),
           to_string(output.shape()));
    }
    std::copy_n(result.data(), result.byte_size(), output.mutable_data());
  }

  const ControlBackend& backend_;
  const Graph& graph_;
  const TensorsByNode& constants_;
  Plan plan_;
  std::vector<std::shared_ptr<std::byte>> arena_;
  std::vector<Launch> launches_;
  std::map<NodeId, Tensors> results_;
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
