#include "runtime/host_values.h"

#include <algorithm>

#include "ir/guesses.h"
#include "runtime/routines.h"

namespace nybble {

TensorsByNode collect_host_constants(const Graph& graph) {
  std::vector<NodeId> roots;
  for (NodeId id : graph.live_nodes()) {
    if (graph[id].stage == Stage::Shape) roots.push_back(id);
    if (graph[id].as<Control>())
      std::ranges::copy_if(graph[id].operands, std::back_inserter(roots),
                           [&](NodeId x) { return graph.is_constant(x); });
  }
  for (const GraphOutput& output : graph.outputs()) {
    if (graph.is_constant(output.node)) roots.push_back(output.node);
  }
  for (const Symbol& symbol : graph.element_symbols()) {
    if (graph.is_constant(graph.successor(symbol.node))) roots.push_back(graph.successor(symbol.node));
  }
  TensorsByNode constants;
  for (NodeId id : graph.ancestors(roots, [&](NodeId other) { return graph.is_constant(other); })) {
    if (graph.is_constant(id)) constants[id] = graph.constant(id).clone();
  }
  return constants;
}

HostValues::HostValues(const Graph& graph, const TensorsByNode& constants, std::span<const Tensor> inputs,
                       TensorsByNode computed, std::span<const Condition> conditions)
    : graph_(graph),
      constants_(constants),
      tensors_(std::move(computed)),
      sizes_([this](const Symbol& symbol) { return value_of(symbol); }) {
  tensors_[kAbsent] = {};
  for (size_t i = 0; i < inputs.size(); ++i) tensors_[graph.inputs()[i]] = inputs[i];
  for (const Condition& condition : conditions) check(condition);
}

void HostValues::check(const Condition& condition) {
  const int64_t a = sizes_(condition.a);
  const int64_t b = sizes_(condition.b);
  if (condition.holds(a, b)) return;
  const std::string message =
      text("the inputs do not fit {}: {}", graph_.describe(condition.origin), condition.complaint(a, b));
  if (condition.kind == Condition::Kind::AssumedEqual && (a == 1 || b == 1))
    throw BrokenAssumption(kNoBroadcastGuess, message);
  if (condition.kind == Condition::Kind::Guess) throw BrokenAssumption(a, message);
  throw Error(ErrorKind::InvalidArgument, message);
}

int64_t HostValues::value_of(const Symbol& symbol) {
  if (symbol.kind == Symbol::Kind::AxisOfInput) return tensors_.at(symbol.node).shape()[symbol.index];
  return tensor(graph_.successor(symbol.node)).integer(symbol.index);
}

Tensor HostValues::evaluate(NodeId id, const Tensors& operands) {
  const Node& node = graph_[id];
  if (const auto* result = node.as<ControlResult>()) return results_.at(node.operands[0])[result->index];
  const auto* control = node.as<Control>();
  if (control == nullptr) return graph_.evaluator()(node, operands, sizes_);
  auto run_body = [&](size_t number, const Tensors& inputs, std::span<const Tensor> /*destinations*/) {
    const Graph& body = control->routine->bodies[number].graph;
    const TensorsByNode no_constants;
    HostValues values(body, no_constants, inputs);
    Tensors outputs;
    for (const GraphOutput& output : body.outputs()) outputs.push_back(values.tensor(output.node).clone());
    return outputs;
  };
  Queue queue;
  return sizes_of(results_[id] = run_routine(*control->routine, operands, {nullptr, queue, run_body}));
}

Tensor HostValues::tensor(NodeId id) {
  auto is_ready = [&](NodeId other) { return tensors_.contains(other) || constants_.contains(other); };
  auto ready = [&](NodeId other) { return (constants_.contains(other) ? constants_ : tensors_).at(other); };
  for (NodeId step : graph_.ancestors({&id, 1}, is_ready)) {
    if (is_ready(step)) continue;
    std::vector<Tensor> operands;
    for (NodeId operand : graph_[step].operands) operands.push_back(ready(operand));
    try {
      Tensor result = evaluate(step, operands);
      tensors_[step] = std::move(result);
    } catch (const Error& error) {
      throw error.within(graph_.describe(graph_[step].origin));
    }
  }
  return ready(id);
}

}  // namespace nybble
