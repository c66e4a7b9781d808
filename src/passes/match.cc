#include "passes/match.h"

#include <algorithm>
#include <cmath>

#include "passes/magnitudes.h"

namespace nybble {
namespace {

constexpr int kMaxFactorDepth = 4;

// A scalar that may join others in a product, whatever their order.
std::optional<double> ordinary_factor(const Graph& graph, NodeId id) {
  const auto value = scalar_value(graph, id);
  const bool is_ordinary = value && std::max(std::abs(*value), 1 / std::abs(*value)) <= Magnitudes::kOrdinary;
  return is_ordinary ? value : std::nullopt;
}

void collect_factors(const Graph& graph, NodeId id, int depth, Factors& factors) {
  const bool opens = depth == 0 || (depth < kMaxFactorDepth && graph.has_one_use(id));
  const auto product = arguments_of(graph, id, Opcode::Mul);
  const auto quotient = arguments_of(graph, id, Opcode::Div);
  if (const auto value = ordinary_factor(graph, id)) {
    factors.coefficient *= *value;
  } else if (opens && !product.empty()) {
    for (NodeId factor : product) collect_factors(graph, factor, depth + 1, factors);
  } else if (opens && !quotient.empty() && ordinary_factor(graph, quotient[1])) {
    factors.coefficient /= *scalar_value(graph, quotient[1]);
    collect_factors(graph, quotient[0], depth + 1, factors);
  } else {
    factors.terms.push_back(id);
  }
}

}  // namespace

std::span<const NodeId> arguments_of(const Graph& graph, NodeId id, Opcode opcode) {
  const auto* op = id == kAbsent ? nullptr : graph[id].as<Elementwise>();
  const bool matches = op != nullptr && op->expression.back().opcode == opcode &&
                       std::ssize(op->expression) == arity_of(opcode) + 1;
  return matches ? std::span(graph[id].operands) : std::span<const NodeId>();
}

NodeId first_argument(const Graph& graph, NodeId id, Opcode opcode) {
  const auto arguments = arguments_of(graph, id, opcode);
  return arguments.empty() ? kAbsent : arguments[0];
}

std::optional<double> scalar_value(const Graph& graph, NodeId id) {
  if (!graph.is_constant(id) || product(graph.dims(id)) != 1) return {};
  return graph.constant(id).real(0);
}

bool is_near(double value, double wanted) { return std::abs(value - wanted) <= 2e-5 * std::abs(wanted); }

std::optional<Quantization> quantization_of(const Graph& graph, std::span<const NodeId> arguments,
                                            DType stored) {
  const auto scale = scalar_value(graph, arguments[1]);
  const auto zero_point = scalar_value(graph, arguments[2]);
  if (!is_8bit(stored) || !zero_point || !(scale > 0x1p-60 && scale < 0x1p60)) return {};
  return Quantization{stored, static_cast<float>(*scale), static_cast<int32_t>(*zero_point)};
}

WithScalar split_scalar(const Graph& graph, NodeId id, Opcode opcode) {
  const auto arguments = arguments_of(graph, id, opcode);
  for (size_t i = arguments.size(); i-- > 0;) {
    if (const auto value = scalar_value(graph, arguments[i])) return {arguments[1 - i], *value};
  }
  return {};
}

NodeId without_scalar(const Graph& graph, NodeId id, Opcode opcode, double wanted) {
  const auto [other, scalar] = split_scalar(graph, id, opcode);
  return scalar == wanted ? other : kAbsent;
}

Factors factors_of(const Graph& graph, NodeId id) {
  Factors factors;
  if (id != kAbsent) collect_factors(graph, id, 0, factors);
  return factors;
}

bool is_broadcast(const Dims& operand, const Dims& result) {
  return !std::ranges::equal(operand, result, [](const Dim& a, const Dim& b) { return a != 1 || b == 1; });
}

bool varies_by_channel_only(const Dims& dims) {
  return !dims.empty() &&
         std::all_of(dims.begin(), dims.end() - 1, [](const Dim& size) { return size == 1; });
}

}  // namespace nybble
