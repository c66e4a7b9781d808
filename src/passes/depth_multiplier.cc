// A group of one input and a few outputs fills few lanes. With the inputs repeated, it is depthwise.
#include "ir/builder.h"
#include "passes/rules.h"

namespace nybble {
namespace {

constexpr int64_t kLargestMultiplier = 8;

}  // namespace

NodeId repeat_depthwise_input(Graph& graph, NodeId id) {
  const auto* conv = graph[id].as<Conv>();
  if (conv == nullptr || conv->groups == 1) return kAbsent;
  std::vector<NodeId> operands = graph[id].operands;
  if (!graph.is_constant(operands[kGemmWeights])) return kAbsent;
  const Shape weights = *known_shape(graph.dims(operands[kGemmWeights]));
  const int64_t multiplier = weights[0] / conv->groups;
  if (weights[3] != 1 || multiplier < 2 || multiplier > kLargestMultiplier) return kAbsent;

  NodeId& x = operands[kGemmInput];
  const Dims dims = graph.dims(x);
  x = reshape(graph, x, {product(dims), 1});
  x = reshape(graph, expand(graph, x, {product(dims), multiplier}), {dims[0], dims[1], dims[2], weights[0]});
  Conv op = *conv;
  op.groups = weights[0];
  return graph.add(op, operands);
}

}  // namespace nybble
