#include "passes/shape_work.h"

#include <algorithm>
#include <ranges>

namespace nybble {
namespace {

constexpr int64_t kTypicalSize = 128;
constexpr double kLargeTensor = 8192;  // Elements, at that size.

bool grows_large(const Node& node) {
  DimEvaluator typical([](const Symbol&) { return kTypicalSize; });
  double count = 1;
  for (const Dim& size : node.type.dims) count *= static_cast<double>(typical(size));
  return count > kLargeTensor;
}

}  // namespace

void move_large_shape_work_to_run(Graph& graph, const Target& target) {
  if (!target.accepts) return;
  std::vector<NodeId> nodes = graph.live_nodes();
  std::erase_if(nodes,
                [&](NodeId id) { return graph[id].stage != Stage::Shape || graph[id].operands.empty(); });
  // What the backend refuses, and what sizes are read from, stays on the host with all that leads to it.
  std::vector<bool> stays(graph.size());
  for (const Symbol& symbol : graph.element_symbols()) stays[graph.successor(symbol.node)] = true;
  for (const NodeId id : nodes | std::views::reverse) {
    stays[id] =
        stays[id] || !target.accepts(graph, id) || std::ranges::any_of(graph[id].users, [&](NodeId user) {
          return graph[user].stage == Stage::Shape && stays[user];
        });
  }
  for (const NodeId id : nodes) {
    std::vector<NodeId> operands = graph[id].operands;
    const bool follows_run =
        std::ranges::any_of(operands, [&](NodeId x) { return x != kAbsent && graph[x].stage == Stage::Run; });
    if (!follows_run && (stays[id] || !grows_large(graph[id]))) continue;
    graph.set_origin(graph[id].origin);
    if (!follows_run) operands[0] = graph.add(Reshape{graph.dims(operands[0]), true}, {operands[0]});
    graph.replace(id, graph.add(graph[id].op, operands));
  }
}

}  // namespace nybble
