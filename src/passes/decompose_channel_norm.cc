#include "ir/channel_norm.h"
#include "passes/channel_norm.h"
#include "passes/match.h"

namespace nybble {
namespace {

NodeId activate(Graph& graph, NodeId x, Activation activation) {
  if (activation == Activation::None) return x;
  return activation == Activation::Silu ? apply(graph, Silu, {x}) : apply(graph, Max, x, 0);
}

}  // namespace

NodeId decompose_channel_norm(Graph& graph, const Node& node) {
  const ChannelNorm& norm = *channel_norm_of(node.op);
  const auto* batch = node.as<BatchNorm>();
  const bool is_inference = batch != nullptr && batch->mode == BatchNormMode::Inference;
  std::vector<NodeId> operands = node.operands;
  operands[0] = cast(graph, operands[0], parameter_dtype(graph.dtype(operands[0])));
  // A backend may have the kernel in float32 alone.
  if (operands[0] != node.operands[0] && !is_inference)
    return cast(graph, graph.add(node.op, operands), node.type.dtype);

  NodeId x = operands[0];
  const Dims dims = graph.dims(x);
  const int rank = graph.rank(x);
  const int axis = channel_axis(norm, rank);
  const auto per_channel = [&](int slot) { return along_axis(graph, operands[slot], axis, rank); };
  NodeId mean = kAbsent;
  NodeId variance = kAbsent;
  if (is_inference) {
    mean = per_channel(3);
    variance = per_channel(4);
  } else {
    const Dim groups = batch != nullptr ? dims[axis] : Dim(node.as<GroupNorm>()->groups);
    const Dim members = batch != nullptr ? Dim(1) : floor_div(dims[axis], groups);
    const Dim before = product(std::span(dims).subspan(1, axis - 1));
    x = reshape(graph, x, {dims[0], before, groups, members * product(std::span(dims).subspan(axis + 1))});
    const std::vector<int> axes = batch != nullptr ? std::vector{0, 1, 3} : std::vector{1, 3};
    mean = reduce(graph, Reduction::Mean, x, axes);
    const NodeId centred = apply(graph, Sub, {x, mean});
    variance = reduce(graph, Reduction::Mean, apply(graph, Mul, {centred, centred}), axes);
  }
  if (!normalizes(node.op)) {
    const bool is_mean = batch->mode == BatchNormMode::NewMean;
    const NodeId fresh = reshape(graph, is_mean ? mean : variance, node.type.dims);
    return apply(graph, Add,
                 {apply(graph, Mul, operands[is_mean ? 3 : 4], batch->momentum),
                  apply(graph, Mul, fresh, 1 - batch->momentum)});
  }

  const NodeId deviation = apply(graph, Sqrt, {apply(graph, Add, variance, norm.epsilon)});
  // Centring comes first, so that a large mean does not cost precision.
  NodeId y = apply(graph, Sub, {x, mean});
  if (is_inference && operands[1] != kAbsent) {
    y = apply(graph, Mul, {y, apply(graph, Div, {per_channel(1), deviation})});
  } else {
    y = reshape(graph, apply(graph, Div, {y, deviation}), dims);
    if (operands[1] != kAbsent) y = apply(graph, Mul, {y, per_channel(1)});
  }
  if (operands[2] != kAbsent) y = apply(graph, Add, {y, per_channel(2)});
  return cast(graph, activate(graph, y, norm.activation), node.type.dtype);
}

}  // namespace nybble
