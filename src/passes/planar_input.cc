// A network's first layer copies its input anyway, to pad it, and can interleave the colours as it does so.
#include <algorithm>

#include "passes/rules.h"

namespace nybble {

NodeId read_planar_input(Graph& graph, NodeId id, const Target& target) {
  constexpr int64_t kMostChannels = 4;
  const Node& node = graph[id];
  const Conv* conv = first_conv_of(node.op);
  if (!target.reads_planes || conv == nullptr || conv->groups != 1 || conv->has_planar_input) return kAbsent;
  const NodeId input = node.operands[kGemmInput];
  const auto* copy = graph[input].as<Copy>();
  if (copy == nullptr || !graph.has_one_use(input)) return kAbsent;
  const NodeId planes = graph[input].operands[0];
  const Dims& dims = graph.dims(planes);
  const WindowAxis& across = conv->window[1];
  if (*copy != Copy{{{0, dims[0]}, {2, dims[2]}, {3, dims[3]}, {1, dims[1]}}} ||
      graph.dims(node.operands[kGemmWeights])[3].known().value_or(INT64_MAX) > kMostChannels ||
      across.dilation > 1 || across.stride > across.size || !target.accepts(graph, id))
    return kAbsent;
  Op op = node.op;
  first_conv_of(op)->has_planar_input = true;
  std::vector<NodeId> operands = node.operands;
  operands[kGemmInput] = planes;
  return graph.add(std::move(op), std::move(operands));
}

}  // namespace nybble
