// Cancels the transposes around convolutions and pools, so that tensors stay channels-last.
#include <algorithm>

#include "ir/builder.h"
#include "passes/rules.h"

namespace nybble {
namespace {

constexpr size_t kMostViewedSiblings = 32;

// The axis of a channels-last tensor that holds `axis` of its channels-first form.
int channels_last_axis(int axis, int rank) { return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1; }

bool is_channels_first_view(const Node& node) {
  const auto* copy = node.as<Copy>();
  const int rank = node.type.rank();
  if (copy == nullptr || node.stage != Stage::Run || rank < 3) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (copy->axes[axis].source != channels_last_axis(axis, rank)) return false;
  }
  return true;
}

// A segmenter's last step enlarges its result, which is cheaper to transpose beforehand.
bool ends_the_graph(const Graph& graph, NodeId id) {
  for (int axis = graph.rank(id); axis > 0 && graph[id].as<Interpolate>(); --axis) {
    if (graph[id].users.size() != 1) return graph[id].users.empty();
    id = graph[id].users[0];
  }
  return false;
}

}  // namespace

NodeId merge_views(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.as<Reshape>()) {
    const NodeId x = node.operands[0];
    return graph[x].as<Reshape>() || graph.dims(x) == node.type.dims ? reshape(graph, x, node.type.dims)
                                                                     : kAbsent;
  }
  const auto* copy = node.as<Copy>();
  if (copy == nullptr) return kAbsent;
  const Node& source = graph[node.operands[0]];
  if (source.as<Copy>()) return view(graph, node.operands[0], *copy);
  for (NodeId sibling : std::span(source.users).first(std::min(source.users.size(), kMostViewedSiblings))) {
    const auto* twin = graph[sibling].as<Copy>();
    if (sibling < id && twin != nullptr && *twin == *copy) return sibling;
  }
  return kAbsent;
}

// Moves a channels-first view from a node's operands to its result, where the next one may cancel it.
NodeId sink_transpose(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* gather = node.as<Gather>();
  const auto* interpolation = node.as<Interpolate>();
  const bool resamples = interpolation != nullptr || (gather != nullptr && graph.rank(node.operands[1]) == 1);
  if (!resamples && !node.as<Elementwise>() && !node.as<Concat>() && !node.as<Reduce>()) return kAbsent;
  if (interpolation != nullptr && ends_the_graph(graph, id)) return kAbsent;
  std::vector<NodeId> operands = node.operands;
  const auto tensors = std::span(operands).first(resamples ? 1 : operands.size());
  auto is_channels_first = [&](NodeId operand) { return is_channels_first_view(graph[operand]); };
  if (std::ranges::none_of(tensors, is_channels_first)) return kAbsent;

  const int rank = node.type.rank();
  for (NodeId& tensor : tensors) tensor = move_axis(graph, tensor, 1, rank - 1);
  // Then the view has only moved to another operand, and would come back.
  if (std::ranges::any_of(tensors, is_channels_first)) return kAbsent;
  NodeId result = kAbsent;
  if (const auto* reduction = node.as<Reduce>()) {
    std::vector<int> axes;
    for (int axis = reduction->begin; axis < reduction->end; ++axis)
      axes.push_back(channels_last_axis(axis, rank));
    result = reduce(graph, reduction->reduction, operands[0], axes);
  } else if (const auto* concat = node.as<Concat>()) {
    result = graph.add(Concat{channels_last_axis(concat->axis, rank)}, operands);
  } else if (gather != nullptr) {
    result = graph.add(Gather{channels_last_axis(gather->axis, rank)}, operands);
  } else if (interpolation != nullptr) {
    result = graph.add(Interpolate{channels_last_axis(interpolation->axis, rank)}, operands);
  } else {
    result = graph.add(node.op, operands);
  }
  return move_axis(graph, result, rank - 1, 1);
}

}  // namespace nybble
