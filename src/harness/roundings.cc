#include "harness/roundings.h"

#include <algorithm>
#include <cmath>

namespace nybble::harness {
namespace {

constexpr int kLongestTiePeriod = 200;  // Rarer ties are within what any rounding is allowed.

NodeId before_views(const Graph& graph, NodeId id) {
  while (graph[id].as<Reshape>() || graph[id].as<Copy>()) id = graph[id].operands[0];
  return id;
}

// If node `id` does nothing but convert with one scale, gives that and moves `id` to the source.
template <class Conversion>
std::optional<double> step_back(const Graph& graph, NodeId& id, Opcode opcode) {
  const Node& node = graph[id];
  if (node.as<Conversion>() && graph.is_constant(node.operands[1])) {
    const Tensor scale = graph.constant(node.operands[1]);
    if (scale.size() != 1) return {};
    id = before_views(graph, node.operands[0]);
    return scale.real(0);
  }
  const auto* elementwise = node.as<Elementwise>();
  if (elementwise == nullptr || elementwise->expression.back().opcode != opcode) return {};
  const Expression& steps = elementwise->expression;
  const Instruction& source = steps[steps.back().arguments[0]];
  const Instruction& scale = steps[steps.back().arguments[1]];
  if (source.opcode != Opcode::Load || scale.opcode != Opcode::Literal) return {};
  id = before_views(graph, node.operands[source.integer]);
  return scale.real;
}

// 0 unless the node is a mean of a known number of values.
int64_t terms_of_mean(const Graph& graph, const Node& node) {
  if (const auto* pool = node.as<Pool>())
    return pool->pooling == Pooling::Max ? 0 : pool->window[0].size * pool->window[1].size;
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr || reduce->reduction != Reduction::Mean) return 0;
  Dim terms = 1;
  for (int axis = reduce->begin; axis < reduce->end; ++axis)
    terms = terms * graph.dims(node.operands[0])[axis];
  return terms.known().value_or(0);
}

bool has_smaller_windows_at_edges(const Node& node) {
  const auto* pool = node.as<Pool>();
  return pool != nullptr && pool->pooling == Pooling::Average &&
         std::ranges::any_of(pool->window, [](const WindowAxis& axis) {
           return axis.pad_before + axis.pad_after > 0 || axis.padding != Padding::Explicit || axis.ceil_mode;
         });
}

}  // namespace

int roundings_in(const Node& node) {
  if (const Epilogue* epilogue = epilogue_of(node.op))
    return (epilogue->before_residual ? 1 : 0) + (epilogue->output ? 1 : 0);
  if (const Conversions* conversions = conversions_of(node.op)) return conversions->output ? 1 : 0;
  if (const auto* elementwise = node.as<Elementwise>())
    return static_cast<int>(
        std::ranges::count(elementwise->expression, Opcode::Quantize, &Instruction::opcode));
  return node.as<QuantizeLinear>() != nullptr ? 1 : 0;
}

MeanTies mean_ties_of(const Graph& graph, std::span<const NodeId> nodes) {
  NodeId id = before_views(graph, nodes.back());
  const double step = step_back<DequantizeLinear>(graph, id, Opcode::Dequantize).value_or(1);
  std::optional<double> output_scale = step_back<QuantizeLinear>(graph, id, Opcode::Quantize);
  const Node& mean = graph[id];
  const int64_t terms = terms_of_mean(graph, mean);
  if (terms < 2 || std::ranges::count(nodes, id) == 0) return {};
  const Conversions fused = conversions_of(mean.op) != nullptr ? *conversions_of(mean.op) : Conversions();
  if (fused.output) output_scale = fused.output->scale;
  id = before_views(graph, mean.operands[0]);
  const std::optional<double> input_scale =
      fused.input ? fused.input->scale : step_back<DequantizeLinear>(graph, id, Opcode::Dequantize);
  if (!input_scale || !output_scale) return {};

  // The sum of the levels is multiplied by this. Its fractional part repeats, and meets a half in an even
  // period.
  const double factor = *input_scale / *output_scale / static_cast<double>(terms);
  for (int period = 1; period <= kLongestTiePeriod; ++period) {
    if (!(std::abs(period * factor - std::round(period * factor)) <= 1e-6 * period * factor)) continue;
    if (period % 2 != 0 && !has_smaller_windows_at_edges(mean)) break;
    return {1.0 / static_cast<double>(std::max<int64_t>(period, terms)), step};
  }
  return {};
}

}  // namespace nybble::harness
