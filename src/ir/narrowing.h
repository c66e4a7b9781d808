// Lowerings compute 16-bit floats in float32 and cast the result back. Unlike a file's own Cast, that
// one may be skipped, as long as every reader of the tensor then sees the same value.
#pragma once

#include "ir/graph.h"

namespace nybble {

constexpr int64_t kOptionalRounding = 1;  // As the `integer` of a Cast instruction.

inline NodeId narrow(Graph& graph, NodeId x, DType half) {
  return graph.add(Elementwise{{{Opcode::Load, DType::F32}, {Opcode::Cast, half, {}, kOptionalRounding}}},
                   {x});
}

// The x of narrow(x), or kAbsent.
inline NodeId before_narrowing(const Graph& graph, NodeId id) {
  const auto* op = graph[id].as<Elementwise>();
  const bool narrows = op != nullptr && op->expression.size() == 2 &&
                       op->expression[1].opcode == Opcode::Cast &&
                       op->expression[1].integer == kOptionalRounding;
  return narrows ? graph[id].operands[0] : kAbsent;
}

}  // namespace nybble
