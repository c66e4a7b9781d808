#include "generate/position_values.h"

#include <algorithm>
#include <unordered_set>

#include "generate/decoder_graph.h"

namespace nybble {
namespace {

// A size that is read from a tensor is taken to follow the position too.
bool follows_position(const Graph& graph, const Dims& sizes) {
  return std::ranges::any_of(sizes, [&](const Dim& size) {
    return std::ranges::any_of(size.symbols(), [&](const Symbol& symbol) {
      return symbol.kind == Symbol::Kind::ElementOfNode || symbol.node == graph.inputs()[kPositionInput];
    });
  });
}

// Those that a backend reads.
std::vector<NodeId> position_dependent_values(const Graph& graph) {
  std::unordered_set<NodeId> dependent;
  std::vector<NodeId> values;
  for (const NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    auto is_dependent = [&](NodeId operand) { return dependent.contains(operand); };
    if (node.stage != Stage::Shape ||
        !(follows_position(graph, node.sizes()) || std::ranges::any_of(node.operands, is_dependent)))
      continue;
    dependent.insert(id);
    if (std::ranges::any_of(node.users, [&](NodeId user) { return graph[user].stage == Stage::Run; }))
      values.push_back(id);
  }
  return values;
}

}  // namespace

NodeId shaped_by_position(const Graph& graph) {
  for (const Symbol& symbol : graph.element_symbols()) {
    if (graph[graph.successor(symbol.node)].stage == Stage::Run) return graph.successor(symbol.node);
  }
  for (const NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    auto is_shaped = [&](NodeId operand) {
      return operand != kAbsent && follows_position(graph, graph.dims(operand));
    };
    if (node.stage == Stage::Run &&
        (follows_position(graph, node.sizes()) || std::ranges::any_of(node.operands, is_shaped)))
      return id;
  }
  return kAbsent;
}

PositionValues::PositionValues(Graph& graph) : graph_(graph) {
  std::vector<GraphOutput> outputs;
  for (const NodeId value : position_dependent_values(graph)) outputs.push_back({"", value});
  graph_.set_outputs(outputs);
  constants_ = collect_host_constants(graph_);
  for (const Condition& condition : graph.conditions()) {
    if (follows_position(graph, {condition.a, condition.b})) conditions_.push_back(condition);
  }

  // Only the backends' nodes change over: sizes may still be read from the values themselves.
  std::unordered_map<NodeId, NodeId> inputs;
  for (const auto& [name, value] : outputs) inputs[value] = graph.add(Input{name, graph[value].type}, {});
  for (const NodeId id : graph.live_nodes()) {
    std::vector<NodeId> operands = graph[id].operands;
    for (NodeId& operand : operands) operand = inputs.contains(operand) ? inputs.at(operand) : operand;
    if (graph[id].stage != Stage::Run || operands == graph[id].operands) continue;
    graph.set_origin(graph[id].origin);
    graph.replace(id, graph.add(graph[id].op, operands));
  }
}

void PositionValues::fill(std::vector<Tensor>& inputs) const {
  const size_t first = graph_.inputs().size();
  HostValues host(graph_, constants_, std::span(inputs).first(kPositionInput + 1), {}, conditions_);
  for (size_t i = first; i < inputs.size(); ++i) inputs[i] = host.tensor(graph_.outputs()[i - first].node);
  inputs[kPositionInput] = position_tensor(0);
}

}  // namespace nybble
