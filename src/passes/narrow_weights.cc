// Lets a float product read its weights as the file stores them, in 16 or 8 bits.
#include <algorithm>

#include "ir/builder.h"
#include "passes/magnitudes.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

constexpr int kMostWeightViews = 8;

// The weights are (values - zero_points) * scale. The last two are absent, or have the weights' shape.
struct StoredWeights {
  NodeId values = kAbsent, scale = kAbsent, zero_points = kAbsent;
};

StoredWeights stored_levels(Graph& graph, const Node& node) {
  const auto* layout = node.as<DequantizeLinear>();
  if (layout->block_size != 0 || !is_8bit(graph.dtype(node.operands[0]))) return {};
  auto spread = [&](NodeId x) {
    return expand(graph, along_axis(graph, x, graph.rank(x) == 0 ? 0 : layout->axis, node.type.rank()),
                  node.type.dims);
  };
  const std::vector<int64_t> zero_points = graph.constant(node.operands[2]).integers();
  const bool is_symmetric = std::ranges::count(zero_points, 0) == std::ssize(zero_points);
  return {node.operands[0], spread(node.operands[1]),
          is_symmetric ? kAbsent : spread(cast(graph, node.operands[2], DType::I32))};
}

StoredWeights stored_weights(Graph& graph, NodeId id, int views_left) {
  const Node& node = graph[id];
  if (node.as<DequantizeLinear>()) return stored_levels(graph, node);
  if (const NodeId source = first_argument(graph, id, Cast); source != kAbsent)
    return {is_half(graph.dtype(source)) || is_8bit(graph.dtype(source)) ? source : kAbsent};
  if (views_left == 0) return {};
  const auto factors = arguments_of(graph, id, Mul);
  for (size_t i = 0; i < factors.size(); ++i) {
    if (graph.dims(factors[i]) != node.type.dims) continue;
    StoredWeights stored = stored_weights(graph, factors[i], views_left - 1);
    if (stored.values == kAbsent || stored.scale != kAbsent) continue;
    stored.scale = expand(graph, factors[1 - i], node.type.dims);
    return stored;
  }
  if (!node.as<Copy>() && !node.as<Reshape>()) return {};
  StoredWeights stored = stored_weights(graph, node.operands[0], views_left - 1);
  if (node.as<Reshape>() && (stored.scale != kAbsent || stored.zero_points != kAbsent)) return {};
  for (NodeId* part : {&stored.values, &stored.scale, &stored.zero_points}) {
    if (*part != kAbsent)
      *part = node.as<Copy>() ? view(graph, *part, *node.as<Copy>()) : reshape(graph, *part, node.type.dims);
  }
  return stored;
}

// As a vector along `axis`, or kAbsent if it varies along another.
NodeId by_output_channel(Graph& graph, NodeId spread, int axis) {
  const Dim channels = graph.dims(spread)[axis];
  Copy line = identity_view(graph.dims(spread));
  for (Copy::Axis& other : line.axes) {
    if (other.source == axis || other.size == 1) continue;
    if (!graph[spread].as<Copy>() || graph[spread].as<Copy>()->axes[other.source].step != 0) return kAbsent;
    other.size = 1;
  }
  return reshape(graph, view(graph, spread, line), {channels});
}

}  // namespace

NodeId keep_weights_narrow(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* matmul = node.as<MatMul>();
  if (matmul == nullptr && !node.as<Conv>()) return kAbsent;
  std::vector<NodeId> operands = node.operands;
  const NodeId weights = operands[kGemmWeights];
  if (!graph.is_constant(weights) || graph.dtype(weights) != DType::F32 || product(graph.dims(weights)) == 0)
    return kAbsent;
  const StoredWeights stored = stored_weights(graph, weights, kMostWeightViews);
  if (stored.values == kAbsent) return kAbsent;
  operands[kGemmWeights] = stored.values;
  const int axis = matmul == nullptr ? 0 : graph.rank(weights) - (matmul->transposed_weights ? 2 : 1);
  for (const auto& [slot, spread] :
       {std::pair{kGemmScale, stored.scale}, {kGemmZeroPoints, stored.zero_points}}) {
    if (spread == kAbsent) continue;
    operands[slot] = by_output_channel(graph, spread, axis);
    if (operands[slot] == kAbsent) return kAbsent;
  }
  if (stored.scale != kAbsent && !magnitudes_of(graph, operands[kGemmScale]).is_ordinary()) return kAbsent;
  return graph.add(node.op, operands);
}

// Only the rows that are looked up are dequantized, so that a table stays 8-bit.
NodeId gather_before_dequantize(Graph& graph, NodeId id) {
  const auto* gather = graph[id].as<Gather>();
  if (gather == nullptr || graph.is_constant(id)) return kAbsent;
  const Node& table = graph[graph[id].operands[0]];
  const auto* layout = table.as<DequantizeLinear>();
  if (layout == nullptr || table.stage != Stage::Constant || layout->block_size != 0 ||
      graph.rank(table.operands[1]) != 1 || !is_8bit(graph.dtype(table.operands[0])))
    return kAbsent;
  const NodeId indices = graph[id].operands[1];
  auto parameter = [&](int slot) {
    const NodeId x =
        along_axis(graph, cast(graph, table.operands[slot], DType::F32), layout->axis, table.type.rank());
    if (layout->axis == gather->axis) return graph.add(*gather, {x, indices});
    const int axis = layout->axis + (layout->axis > gather->axis ? graph.rank(indices) - 1 : 0);
    return along_axis(graph, x, axis, graph.rank(id));
  };
  return apply(graph, Dequantize,
               {graph.add(*gather, {table.operands[0], indices}), parameter(1), parameter(2)});
}

}  // namespace nybble
