// A float16 file rounds every tensor. Skipping that is more accurate, and lets the other rules fuse in
// float32. But a tensor must have one value: its rounding is skipped for all its readers or for none.
#include <algorithm>
#include <ranges>

#include "ir/builder.h"
#include "ir/narrowing.h"
#include "passes/match.h"
#include "passes/storage.h"

namespace nybble {
namespace {

// Widening the other piece of a Concat, where that is a cache of keys, would cost more than it saves.
bool can_take_wide(const Graph& graph, const Node& node) {
  if (node.as<Concat>())
    return std::ranges::none_of(node.operands, [&](NodeId piece) { return graph[piece].as<Input>(); });
  return node.as<Elementwise>() || node.as<Copy>() || node.as<Reshape>() || node.as<Gather>();
}

// Whether its result is made of its operands' own values, and so can be compared with them.
bool keeps_values(const Node& node) {
  if (const auto* op = node.as<Elementwise>()) {
    const Opcode opcode = op->expression.back().opcode;
    return opcode == Cast || opcode == Neg || opcode == Abs || opcode == Min || opcode == Max ||
           opcode == Select;
  }
  if (const auto* op = node.as<Reduce>())
    return op->reduction == Reduction::Max || op->reduction == Reduction::Min;
  if (const auto* op = node.as<Pool>()) return op->pooling == Pooling::Max;
  return node.as<Copy>() || node.as<Reshape>() || node.as<Gather>() || node.as<Concat>() ||
         node.as<Scatter>();
}

// By node: whether it has several readers, and the rounded value shows through one of them.
std::vector<bool> needed_roundings(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<bool> shows(graph.size()), needed(graph.size());
  for (const NodeId id : nodes | std::views::reverse) {
    const Node& node = graph[id];
    if (!is_float(node.type.dtype) || node.stage != Stage::Run) continue;
    const bool is_narrow = is_half(node.type.dtype);
    shows[id] = (is_narrow && graph.is_pinned(id)) || std::ranges::any_of(node.users, [&](NodeId user) {
                  return (is_narrow && !can_take_wide(graph, graph[user])) ||
                         (keeps_values(graph[user]) && shows[user]);
                });
    needed[id] = is_narrow && shows[id] && node.users.size() + (graph.is_pinned(id) ? 1 : 0) > 1;
  }
  return needed;
}

// The node's value before any rounding, if that can be had.
NodeId unrounded(Graph& graph, NodeId id) {
  if (const NodeId wide = before_narrowing(graph, id); wide != kAbsent) return wide;
  const Node& node = graph[id];
  auto is_narrowed = [&](NodeId x) {
    return graph[x].stage == Stage::Run && before_narrowing(graph, x) != kAbsent;
  };
  if (!can_take_wide(graph, node) || std::ranges::none_of(node.operands, is_narrowed)) return kAbsent;
  std::vector<NodeId> operands = node.operands;
  for (NodeId& operand : operands) {
    if (!is_half(graph.dtype(operand))) continue;
    operand = is_narrowed(operand) ? before_narrowing(graph, operand) : cast(graph, operand, DType::F32);
  }
  const auto* elementwise = node.as<Elementwise>();
  if (elementwise == nullptr) return graph.add(node.op, operands);
  const Opcode opcode = elementwise->expression.back().opcode;
  if (opcode != Cast) return apply(graph, opcode, operands);
  return is_half(node.type.dtype) ? kAbsent : cast(graph, operands[0], node.type.dtype);
}

// The 16-bit type that `id` was widened from, or else float32.
DType type_before_widening(const Graph& graph, NodeId id) {
  while (graph[id].as<Copy>() || graph[id].as<Reshape>()) id = graph[id].operands[0];
  const NodeId source = first_argument(graph, id, Cast);
  return source != kAbsent && is_half(graph.dtype(source)) ? graph.dtype(source) : DType::F32;
}

DType type_after_narrowing(const Graph& graph, NodeId id) {
  while (graph.has_one_use(id)) {
    id = graph[id].users[0];
    if (before_narrowing(graph, id) != kAbsent) return graph.dtype(id);
    if (!graph[id].as<Copy>() && !graph[id].as<Reshape>()) break;
  }
  return DType::F32;
}

DType file_operand_type(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.type.dtype != DType::F32) return DType::F32;
  if (node.as<Attention>()) return type_after_narrowing(graph, id);
  if (epilogue_of(node.op) == nullptr) return DType::F32;
  const DType input = type_before_widening(graph, node.operands[kGemmInput]);
  const bool agree =
      node.as<QuantizedMatMul>() || input == type_before_widening(graph, node.operands[kGemmWeights]);
  return agree ? input : DType::F32;
}

void note_operand_types(Graph& graph) {
  for (const NodeId id : graph.live_nodes()) {
    const DType dtype = file_operand_type(graph, id);
    if (dtype == DType::F32) continue;
    Op op = graph[id].op;
    floats_of(op)->operands = dtype;
    graph.set_origin(graph[id].origin);
    graph.replace(id, graph.add(std::move(op), graph[id].operands));
  }
}

}  // namespace

void skip_roundings(Graph& graph) {
  note_operand_types(graph);
  const std::vector<NodeId> nodes = graph.live_nodes();
  const std::vector<bool> needed = needed_roundings(graph, nodes);
  for (const NodeId id : nodes) {
    if (graph.is_removed(id)) continue;
    graph.set_origin(graph[id].origin);
    const DType dtype = graph.dtype(id);
    const NodeId first_added = graph.size();
    // Weights that a lowering computes are left as they were before it rounded them.
    const NodeId source = dtype == DType::F32 ? first_argument(graph, id, Cast) : kAbsent;
    const bool is_weight =
        graph.is_constant(source) && before_narrowing(graph, source) != kAbsent &&
        graph[before_narrowing(graph, source)].as<DequantizeLinear>() &&
        std::ranges::all_of(graph[source].users, [&](NodeId user) { return graph.dtype(user) == dtype; });
    if (is_weight) {
      graph.replace(id, before_narrowing(graph, source));
    } else if (const NodeId wide = graph[id].stage == Stage::Run ? unrounded(graph, id) : kAbsent;
               wide != kAbsent) {
      if (!is_half(dtype) || needed[id]) {
        graph.replace(id, cast(graph, wide, dtype));
      } else if (wide != before_narrowing(graph, id)) {
        graph.replace(id, narrow(graph, wide, dtype));
      }
    }
    graph.remove_unused(first_added);
  }
}

}  // namespace nybble
