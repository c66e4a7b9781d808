// Undoes what PyTorch's exporters put around attention, so that it is recognised and copies nothing.
#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// The x of Where(IsNaN(x), 0, x).
NodeId without_nan_guard(const Graph& graph, NodeId id) {
  const auto choice = arguments_of(graph, id, Opcode::Select);
  if (choice.empty() || scalar_value(graph, choice[1]) != 0) return kAbsent;
  const auto compared = arguments_of(graph, first_argument(graph, choice[0], Opcode::Not), Opcode::Equal);
  return std::ranges::count(compared, choice[2]) == 2 ? choice[2] : kAbsent;
}

// The m of scores + m, where the scores are a product.
NodeId mask_in(const Graph& graph, NodeId id) {
  const auto sum = arguments_of(graph, id, Opcode::Add);
  return !sum.empty() && graph[sum[0]].as<MatMul>() ? sum[1] : kAbsent;
}

bool is_all_false(const Graph& graph, NodeId id) {
  return graph.is_constant(id) && std::ranges::count(graph.constant(id).integers(), 1) == 0;
}

}  // namespace

// The guard is there for the queries that the mask hides every key from, so their results are zeroed
// instead. As in PyTorch itself, a NaN among the scores then stays one.
NodeId move_softmax_guard(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<MatMul>() || node.type.dtype != DType::F32 || node.type.rank() != 4) return kAbsent;
  const NodeId weights = without_nan_guard(graph, node.operands[0]);
  const auto* softmax = weights == kAbsent ? nullptr : graph[weights].as<Softmax>();
  if (softmax == nullptr || softmax->logarithm) return kAbsent;
  const NodeId mask = mask_in(graph, graph[weights].operands[0]);
  if (mask == kAbsent) return kAbsent;

  std::vector<NodeId> operands = node.operands;
  operands[0] = weights;
  const NodeId mixed = graph.add(node.op, operands);
  const NodeId sees_nothing =
      apply(graph, Opcode::Equal, reduce(graph, Reduction::Max, mask, {3}), -HUGE_VAL);
  if (is_all_false(graph, sees_nothing)) return mixed;
  // Tokens come before heads in Attention's output, and in what reads it.
  auto swapped = [&](NodeId x) { return transpose(graph, x, {0, 2, 1, 3}); };
  return swapped(apply(graph, Opcode::Select,
                       {swapped(sees_nothing), add_scalar(graph, DType::F32, 0), swapped(mixed)}));
}

// Reshape(Copy(Reshape(x))), where the batch axes are merged only for the view and then parted again.
NodeId skip_batch_merging(Graph& graph, NodeId id) {
  const Node& outer = graph[id];
  const auto* copy = outer.as<Reshape>() ? graph[outer.operands[0]].as<Copy>() : nullptr;
  if (copy == nullptr || copy->axes.empty()) return kAbsent;
  const Node& merged = graph[graph[outer.operands[0]].operands[0]];
  if (!merged.as<Reshape>()) return kAbsent;
  const Dims& dims = graph.dims(merged.operands[0]);
  const Copy::Axis& batch = copy->axes[0];
  const int extra = static_cast<int>(dims.size()) - merged.type.rank();
  if (extra < 1 || batch != Copy::Axis{0, merged.type.dims[0]} ||
      !std::equal(dims.begin() + extra + 1, dims.end(), merged.type.dims.begin() + 1))
    return kAbsent;

  Copy whole = identity_view({dims.begin(), dims.begin() + extra + 1});
  for (Copy::Axis axis : std::span(copy->axes).subspan(1)) {
    axis.source += extra;
    whole.axes.push_back(axis);
  }
  if (!std::ranges::equal(whole.axes, outer.type.dims, {}, &Copy::Axis::size)) return kAbsent;
  return view(graph, merged.operands[0], whole);
}

}  // namespace nybble
