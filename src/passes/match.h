// Questions that rules ask about nodes. Each takes kAbsent too, and then answers no.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace nybble {

using enum Opcode;

// The operands of an Elementwise node that is the one instruction `opcode`; else none.
std::span<const NodeId> arguments_of(const Graph& graph, NodeId id, Opcode opcode);
NodeId first_argument(const Graph& graph, NodeId id, Opcode opcode);

std::optional<double> scalar_value(const Graph& graph, NodeId id);
// To the four or five digits that models spell their constants with.
bool is_near(double value, double wanted);

// The parameters of a Quantize or Dequantize instruction, if a kernel can hold them.
std::optional<Quantization> quantization_of(const Graph& graph, std::span<const NodeId> arguments,
                                            DType stored);

struct WithScalar {
  NodeId other = kAbsent;
  double scalar = 0;
};
// For a commutative `opcode` on a tensor and a constant of one element.
WithScalar split_scalar(const Graph& graph, NodeId id, Opcode opcode);
NodeId without_scalar(const Graph& graph, NodeId id, Opcode opcode, double wanted);

// A node as a constant times other nodes. Looks into products that nothing else uses. A scalar that is huge
// or tiny stays a term, since its place in the order decides what overflows.
struct Factors {
  double coefficient = 1;
  std::vector<NodeId> terms;
};
Factors factors_of(const Graph& graph, NodeId id);

// Whether `operand`, of the rank of `result`, is repeated to fill it.
bool is_broadcast(const Dims& operand, const Dims& result);
// Whether only the last axis can be longer than 1.
bool varies_by_channel_only(const Dims& dims);

}  // namespace nybble
