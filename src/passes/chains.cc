// Merges elementwise nodes into one expression, so that intermediate tensors are never stored.
#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

class ExpressionBuilder {
 public:
  ExpressionBuilder(const Graph& graph, NodeId inlined) : graph_(graph), inlined_(inlined) {}

  uint8_t append(const Node& node) {
    std::vector<uint8_t> positions;
    for (Instruction instruction : node.as<Elementwise>()->expression) {
      for (int i = 0; i < arity_of(instruction.opcode); ++i)
        instruction.arguments[i] = positions[instruction.arguments[i]];
      positions.push_back(instruction.opcode == Opcode::Load ? load(node.operands[instruction.integer])
                                                             : emit(instruction));
    }
    return positions.back();
  }

  bool fits() const {
    return expression.size() <= kMaxInstructions && operands.size() <= kMaxExpressionOperands;
  }

  Expression expression;
  std::vector<NodeId> operands;

 private:
  uint8_t emit(const Instruction& instruction) {
    const auto found = std::ranges::find_if(expression, [&](const Instruction& other) {
      return other == instruction && std::signbit(other.real) == std::signbit(instruction.real);  // 0 == -0.
    });
    const auto position = static_cast<uint8_t>(found - expression.begin());
    if (found == expression.end()) expression.push_back(instruction);
    return position;
  }

  uint8_t load(NodeId id) {
    const DType dtype = graph_.dtype(id);
    if (id == inlined_) {
      if (!inlined_position_) inlined_position_ = append(graph_[id]);
      return *inlined_position_;
    }
    if (const auto value = scalar_value(graph_, id)) {
      return emit(is_float(dtype) ? Instruction{Opcode::Literal, dtype, {}, 0, *value}
                                  : Instruction{Opcode::Literal, dtype, {}, graph_.constant(id).integer(0)});
    }
    const int64_t number = std::ranges::find(operands, id) - operands.begin();
    if (number == std::ssize(operands)) operands.push_back(id);
    return emit({Opcode::Load, dtype, {}, number});
  }

  const Graph& graph_;
  NodeId inlined_;
  std::optional<uint8_t> inlined_position_;
};

bool only_dequantizes_bytes(const Graph& graph, const Node& node) {
  const Expression& expression = node.as<Elementwise>()->expression;
  const auto computes = [](const Instruction& instruction) { return arity_of(instruction.opcode) > 0; };
  return expression.back().opcode == Opcode::Dequantize && std::ranges::count_if(expression, computes) == 1 &&
         !node.operands.empty() && is_8bit(graph.dtype(node.operands[0]));
}

// A node that others read, or that is repeated by broadcasting, is better computed once.
bool can_inline(const Graph& graph, NodeId operand, NodeId user) {
  const Node& node = graph[operand];
  if (!node.as<Elementwise>() || node.stage != Stage::Run || is_broadcast(node.type.dims, graph.dims(user)))
    return false;
  // Each reader dequantizes for itself, so that what they share stays 8-bit.
  if (only_dequantizes_bytes(graph, graph[user]) && graph[user].users.size() > 1) return false;
  return graph.has_one_use(operand) || only_dequantizes_bytes(graph, node) ||
         (std::ranges::all_of(node.users, [&](NodeId other) { return other == user; }) &&
          !graph.is_output(operand));
}

}  // namespace

NodeId fuse_elementwise(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<Elementwise>() || node.stage != Stage::Run) return kAbsent;
  for (NodeId operand : node.operands) {
    if (!can_inline(graph, operand, id)) continue;
    ExpressionBuilder builder(graph, operand);
    builder.append(node);
    if (builder.fits()) return graph.add(Elementwise{builder.expression}, builder.operands);
  }
  // With nothing to merge, scalars may still become literals and repeated operands one.
  ExpressionBuilder builder(graph, kAbsent);
  builder.append(node);
  return builder.operands == node.operands ? kAbsent
                                           : graph.add(Elementwise{builder.expression}, builder.operands);
}

}  // namespace nybble
