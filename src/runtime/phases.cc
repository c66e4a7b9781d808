#include "runtime/phases.h"

#include <algorithm>

namespace nybble {
namespace {

constexpr int kUnsettled = -1;

}  // namespace

Phases::Phases(const Graph& graph)
    : by_node_(graph.size(), graph.element_symbols().empty() ? 0 : kUnsettled), contents_(1) {
  for (Symbol symbol : graph.element_symbols()) {
    symbol.node = graph.successor(symbol.node);
    const int phase = settle(graph, symbol);
    if (graph[symbol.node].stage == Stage::Run) contents_of(phase).symbols.push_back(symbol);
  }
  for (NodeId id : graph.live_nodes()) settle(graph, id);
  for (const Condition& condition : graph.conditions()) {
    contents_of(settle(graph, Dims{condition.a, condition.b})).conditions.push_back(condition);
  }
}

Phases::Contents& Phases::contents_of(int phase) {
  contents_.resize(std::max(count(), phase + 1));
  return contents_[phase];
}

int Phases::settle(const Graph& graph, NodeId id) {
  auto is_settled = [&](NodeId other) { return by_node_[other] != kUnsettled; };
  for (NodeId step : graph.ancestors({&id, 1}, is_settled)) {
    if (is_settled(step)) continue;
    int phase = settle(graph, graph[step].sizes());
    for (NodeId operand : graph[step].operands)
      phase = std::max(phase, operand == kAbsent ? 0 : by_node_[operand]);
    by_node_[step] = phase;
  }
  return by_node_[id];
}

int Phases::settle(const Graph& graph, const Symbol& symbol) {
  if (symbol.kind != Symbol::Kind::ElementOfNode) return 0;
  const NodeId source = graph.successor(symbol.node);
  return settle(graph, source) + (graph[source].stage == Stage::Run && !graph[source].as<Input>() ? 1 : 0);
}

int Phases::settle(const Graph& graph, const Dims& sizes) {
  int phase = 0;
  for (const Dim& size : sizes) {
    for (const Symbol& symbol : size.symbols()) phase = std::max(phase, settle(graph, symbol));
  }
  return phase;
}

}  // namespace nybble
