// Recognises activations and norms that exporters spell out.
#include <algorithm>
#include <numbers>

#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// Whether `id` is coefficient * x^power.
bool is_monomial(const Graph& graph, NodeId id, double coefficient, NodeId x, size_t power = 1) {
  const Factors factors = factors_of(graph, id);
  return is_near(factors.coefficient, coefficient) && factors.terms == std::vector(power, x);
}

bool is_tanh_gelu_argument(const Graph& graph, NodeId id, NodeId x) {
  const Factors outer = factors_of(graph, id);
  if (outer.terms.size() != 1 || !is_near(outer.coefficient, std::numbers::sqrt2 * std::numbers::inv_sqrtpi))
    return false;
  const auto sum = arguments_of(graph, outer.terms[0], Add);
  return std::ranges::count(sum, x) == 1 && is_monomial(graph, sum[sum[0] == x ? 1 : 0], 0.044715, x, 3);
}

// The activation that is coefficient * x * gate.
std::optional<Opcode> gated_activation(const Graph& graph, double coefficient, NodeId x, NodeId gate) {
  if (coefficient == 1) {
    if (first_argument(graph, gate, Sigmoid) == x) return Silu;
    const NodeId ramp = without_scalar(graph, without_scalar(graph, gate, Min, 1), Max, 0);
    if (is_monomial(graph, without_scalar(graph, ramp, Add, 0.5), 1.0 / 6, x)) return HardSwish;
  } else if (coefficient == 0.5) {
    const NodeId curve = without_scalar(graph, gate, Add, 1);
    if (is_monomial(graph, first_argument(graph, curve, Erf), 1 / std::numbers::sqrt2, x)) return Gelu;
    if (is_tanh_gelu_argument(graph, first_argument(graph, curve, Tanh), x)) return GeluTanh;
  }
  return {};
}

// What `id` is the mean of along the last axis.
NodeId averaged_rows(const Graph& graph, NodeId id) {
  const auto* op = id == kAbsent ? nullptr : graph[id].as<Reduce>();
  const bool matches = op != nullptr && op->reduction == Reduction::Mean && op->begin == graph.rank(id) - 1;
  return matches ? graph[id].operands[0] : kAbsent;
}

// The x of x - mean(x).
NodeId uncentred(const Graph& graph, NodeId id) {
  const auto difference = arguments_of(graph, id, Sub);
  return !difference.empty() && averaged_rows(graph, difference[1]) == difference[0] ? difference[0]
                                                                                     : kAbsent;
}

NodeId norm_of(Graph& graph, NodeId numerator, NodeId deviation) {
  const auto [variance, epsilon] = split_scalar(graph, first_argument(graph, deviation, Sqrt), Add);
  const auto square = arguments_of(graph, averaged_rows(graph, variance), Mul);
  if (square.empty() || square[0] != square[1]) return kAbsent;
  if (const NodeId x = uncentred(graph, numerator); x != kAbsent && x == uncentred(graph, square[0])) {
    return graph.add(Norm{Normalization::Layer, static_cast<float>(epsilon)}, {x, kAbsent, kAbsent});
  }
  if (numerator != square[0]) return kAbsent;
  return graph.add(Norm{Normalization::Rms, static_cast<float>(epsilon)}, {numerator, kAbsent, kAbsent});
}

bool is_float32_at_run_time(const Node& node) {
  return node.stage == Stage::Run && node.type.dtype == DType::F32;
}

}  // namespace

NodeId match_activation(Graph& graph, NodeId id) {
  if (!is_float32_at_run_time(graph[id])) return kAbsent;
  const auto [coefficient, terms] = factors_of(graph, id);
  for (size_t i = 0; terms.size() == 2 && i < 2; ++i) {
    if (const auto opcode = gated_activation(graph, coefficient, terms[i], terms[1 - i]))
      return apply(graph, *opcode, {terms[i]});
  }
  return kAbsent;
}

NodeId match_norm(Graph& graph, NodeId id) {
  if (!is_float32_at_run_time(graph[id])) return kAbsent;
  if (const auto quotient = arguments_of(graph, id, Div); !quotient.empty())
    return norm_of(graph, quotient[0], quotient[1]);
  const auto factors = arguments_of(graph, id, Mul);
  for (size_t i = 0; i < factors.size(); ++i) {
    const auto reciprocal = arguments_of(graph, factors[i], Div);
    if (!reciprocal.empty() && scalar_value(graph, reciprocal[0]) == 1)
      return norm_of(graph, factors[1 - i], reciprocal[1]);
  }
  return kAbsent;
}

NodeId fold_into_norm(Graph& graph, NodeId id) {
  for (auto [opcode, slot] : {std::pair{Mul, 1}, {Add, 2}}) {
    const auto arguments = arguments_of(graph, id, opcode);
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Node& norm = graph[arguments[i]];
      const Dims& parameter = graph.dims(arguments[1 - i]);
      if (!norm.as<Norm>() || !graph.has_one_use(arguments[i]) || norm.operands[slot] != kAbsent ||
          norm.operands[2] != kAbsent)
        continue;
      if (!varies_by_channel_only(parameter) || parameter.back() != norm.type.dims.back()) continue;
      std::vector<NodeId> operands = norm.operands;
      operands[slot] = reshape(graph, arguments[1 - i], {parameter.back()});
      return graph.add(norm.op, operands);
    }
  }
  return kAbsent;
}

}  // namespace nybble
