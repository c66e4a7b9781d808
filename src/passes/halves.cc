// Keeps a float16 model's activations in float32 from one product to the next, where the other rules
// can fuse them.
#include <algorithm>

#include "ir/builder.h"
#include "ir/narrowing.h"
#include "passes/rules.h"

namespace nybble {

NodeId delay_narrowing(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* elementwise = node.as<Elementwise>();
  if (elementwise == nullptr && !node.as<Copy>() && !node.as<Reshape>() && !node.as<Concat>()) return kAbsent;
  auto is_narrowed = [&](NodeId operand) {
    return graph[operand].stage == Stage::Run && before_narrowing(graph, operand) != kAbsent;
  };
  // Widening the other pieces of a Concat, such as a cache of keys, would cost more than it saves.
  if (node.as<Concat>() ? !std::ranges::all_of(node.operands, is_narrowed)
                        : std::ranges::none_of(node.operands, is_narrowed))
    return kAbsent;

  const Opcode opcode = elementwise != nullptr ? elementwise->expression.back().opcode : Opcode::Load;
  if (opcode == Opcode::Cast)
    return node.type.dtype == DType::F32 ? before_narrowing(graph, node.operands[0]) : kAbsent;
  std::vector<NodeId> operands = node.operands;
  for (NodeId& operand : operands) {
    if (!is_half(graph.dtype(operand))) continue;
    operand = is_narrowed(operand) ? before_narrowing(graph, operand) : cast(graph, operand, DType::F32);
  }
  const NodeId wide = elementwise != nullptr ? apply(graph, opcode, operands) : graph.add(node.op, operands);
  return is_half(node.type.dtype) ? narrow(graph, wide, node.type.dtype) : wide;
}

}  // namespace nybble
