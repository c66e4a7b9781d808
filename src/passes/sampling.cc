// A model that shrinks its input image first converts, scales and transposes it. Picking the rows and
// columns that the shrinking reads before all that leaves the other pixels untouched.
#include <algorithm>

#include "ir/builder.h"
#include "passes/rules.h"

namespace nybble {
namespace {

constexpr int kLongestPreparation = 16;

// The operand's axis that is the node's `axis`, if each slice of the node comes from that slice alone.
std::optional<int> axis_below(const Graph& graph, const Node& node, int axis) {
  if (node.as<Elementwise>()) return axis;
  if (const auto* other = node.as<Interpolate>(); other != nullptr && other->axis != axis) return axis;
  const auto* copy = node.as<Copy>();
  if (copy == nullptr) return {};
  const int source = copy->axes[axis].source;
  if (copy->axes[axis] != Copy::Axis{source, graph.dims(node.operands[0])[source]}) return {};
  return source;
}

// The model's input, or slices that are already picked from it.
bool is_frame(const Graph& graph, NodeId id) {
  for (int depth = 0; depth < kLongestPreparation && (graph[id].as<Gather>() || graph[id].as<Reshape>());
       ++depth)
    id = graph[id].operands[0];
  return graph[id].as<Input>() != nullptr;
}

class Sampler {
 public:
  Sampler(Graph& graph, NodeId positions) : graph_(graph), positions_(positions) {}

  // The slices of `id` at the positions, or kAbsent unless it is prepared from a frame for this reader alone.
  NodeId sample(NodeId id, int axis, int depth = 0) {
    if (is_frame(graph_, id)) {
      reads_bytes &= is_8bit(graph_.dtype(id));
      return graph_.add(Gather{axis}, {id, positions_});
    }
    const Node& node = graph_[id];
    const std::optional<int> below = axis_below(graph_, node, axis);
    if (!below || depth == kLongestPreparation || !graph_.has_one_use(id)) return kAbsent;
    saves_work |= node.as<Elementwise>() != nullptr;
    std::vector<NodeId> operands = node.operands;
    for (NodeId& operand : std::span(operands).first(node.as<Elementwise>() ? operands.size() : 1)) {
      if (graph_.dims(operand)[*below] != 1) operand = sample(operand, *below, depth + 1);
      if (operand == kAbsent) return kAbsent;
    }
    if (!node.as<Copy>()) return graph_.add(node.op, operands);
    Copy copy = *node.as<Copy>();
    copy.axes[axis].size = graph_.dims(positions_)[0];
    return view(graph_, operands[0], std::move(copy));
  }

  bool saves_work = false;
  bool reads_bytes = true;

 private:
  Graph& graph_;
  NodeId positions_;
};

}  // namespace

NodeId sample_first(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* blend = node.as<Interpolate>();
  const auto* pick = node.as<Gather>();
  if (blend == nullptr &&
      (pick == nullptr || pick->complaint != nullptr || graph.rank(node.operands[1]) != 1))
    return kAbsent;
  const int axis = blend != nullptr ? blend->axis : pick->axis;
  const NodeId x = node.operands[0];
  const std::optional<int64_t> count = product(graph.dims(node.operands[1])).known(),
                               size = graph.dims(x)[axis].known();
  if (!count || *count < 2 || (size && *count * 4 > *size * 3) || is_frame(graph, x)) return kAbsent;

  // Each output's taps become neighbours.
  Sampler sampler(graph, blend == nullptr
                             ? node.operands[1]
                             : reshape(graph, transpose(graph, node.operands[1], {1, 0}), {*count}));
  const NodeId sampled = sampler.sample(x, axis);
  // Bytes of any size are a camera's, and taken to be larger than what the model makes of them.
  if (sampled == kAbsent || !sampler.saves_work || (!size && !sampler.reads_bytes)) return kAbsent;
  if (blend == nullptr) return sampled;
  const Dims& taps = graph.dims(node.operands[1]);
  const NodeId in_order =
      reshape(graph, cast(graph, graph.add(Iota{*count}, {}), DType::I32), {taps[1], taps[0]});
  return graph.add(*blend, {sampled, transpose(graph, in_order, {1, 0}), node.operands[2]});
}

}  // namespace nybble
