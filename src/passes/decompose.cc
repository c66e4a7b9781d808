#include "passes/decompose.h"

#include "ir/attention.h"
#include "ir/channel_norm.h"
#include "passes/channel_norm.h"

namespace nybble {
namespace {

NodeId decompose_softmax(Graph& graph, const Softmax& op, NodeId x) {
  const std::vector<int> last = {graph.rank(x) - 1};
  const NodeId shifted = apply(graph, Opcode::Sub, {x, reduce(graph, Reduction::Max, x, last)});
  const NodeId powers = apply(graph, Opcode::Exp, {shifted});
  if (!op.logarithm) return apply(graph, Opcode::Div, {powers, reduce(graph, Reduction::Sum, powers, last)});
  // The maxima's ones are summed apart, to recover what they swamp of a small rest.
  const NodeId ones = cast(graph, apply(graph, Opcode::Equal, shifted, 0), graph.dtype(x));
  const NodeId ties = reduce(graph, Reduction::Sum, ones, last);
  const NodeId rest = reduce(graph, Reduction::Sum, apply(graph, Opcode::Sub, {powers, ones}), last);
  const NodeId sum = apply(graph, Opcode::Add, {ties, rest});
  const NodeId lost = apply(graph, Opcode::Sub, {rest, apply(graph, Opcode::Sub, {sum, ties})});
  const NodeId logarithm =
      apply(graph, Opcode::Add, {apply(graph, Opcode::Log, {sum}), apply(graph, Opcode::Div, {lost, sum})});
  return apply(graph, Opcode::Sub, {shifted, logarithm});
}

NodeId decompose_norm(Graph& graph, const Norm& op, std::span<const NodeId> operands) {
  NodeId y = operands[0];
  const std::vector<int> last = {graph.rank(y) - 1};
  if (op.normalization == Normalization::Layer)
    y = apply(graph, Opcode::Sub, {y, reduce(graph, Reduction::Mean, y, last)});
  const NodeId variance = reduce(graph, Reduction::Mean, apply(graph, Opcode::Mul, {y, y}), last);
  y = apply(graph, Opcode::Div,
            {y, apply(graph, Opcode::Sqrt, {apply(graph, Opcode::Add, variance, op.epsilon)})});
  if (operands[1] != kAbsent) y = apply(graph, Opcode::Mul, {y, operands[1]});
  return operands[2] == kAbsent ? y : apply(graph, Opcode::Add, {y, operands[2]});
}

NodeId decompose_interpolate(Graph& graph, const Interpolate& op, std::span<const NodeId> operands) {
  const Dims dims = graph.dims(operands[1]);
  NodeId sum = kAbsent;
  for (int64_t tap = 0; tap < *dims[0].known(); ++tap) {
    const auto row = [&](NodeId table) { return reshape(graph, slice(graph, table, 0, tap, 1), {dims[1]}); };
    const NodeId term = apply(graph, Opcode::Mul,
                              {graph.add(Gather{op.axis}, {operands[0], row(operands[1])}),
                               along_axis(graph, row(operands[2]), op.axis, graph.rank(operands[0]))});
    sum = tap == 0 ? term : apply(graph, Opcode::Add, {sum, term});
  }
  return sum;
}

// Makes a scale or zero point broadcast against x.
NodeId spread(Graph& graph, NodeId parameter, const QuantizationLayout& layout, NodeId x) {
  parameter = cast(graph, parameter, DType::F32);
  if (graph.rank(parameter) == 0) return parameter;
  if (layout.block_size == 0) return along_axis(graph, parameter, layout.axis, graph.rank(x));
  const NodeId positions = graph.add(Iota{graph.dims(x)[layout.axis]}, {});
  return graph.add(Gather{layout.axis},
                   {parameter, apply(graph, Opcode::Div, positions, static_cast<double>(layout.block_size))});
}

NodeId decompose_conversion(Graph& graph, Opcode opcode, const QuantizationLayout& layout, const Node& node) {
  const NodeId x = node.operands[0];
  return apply(graph, opcode,
               {x, spread(graph, node.operands[1], layout, x), spread(graph, node.operands[2], layout, x)},
               node.type.dtype);
}

NodeId decompose_dynamic_levels(Graph& graph, NodeId x) {
  const NodeId flat = reshape(graph, x, {product(graph.dims(x))});
  const NodeId low = apply(graph, Opcode::Min, reduce(graph, Reduction::Min, flat, {0}), 0);
  const NodeId high = apply(graph, Opcode::Max, reduce(graph, Reduction::Max, flat, {0}), 0);
  const NodeId range = apply(graph, Opcode::Sub, {high, low});
  const NodeId scale = apply(graph, Opcode::Select,
                             {apply(graph, Opcode::Equal, range, 0), add_scalar(graph, DType::F32, 1),
                              apply(graph, Opcode::Div, range, 255)});
  const NodeId level =
      apply(graph, Opcode::Round, {apply(graph, Opcode::Div, {apply(graph, Opcode::Neg, {low}), scale})});
  const NodeId zero_point = cast(graph, cast(graph, level, DType::U8), DType::F32);
  return apply(graph, Opcode::Select,
               {apply(graph, Opcode::Equal, graph.add(Iota{2}, {}), 0), scale, zero_point});
}

template <class Level>
void sum_level_columns(std::span<const Tensor> operands, Tensor& output) {
  const int64_t columns = output.size();
  auto* sums = output.mutable_data<int32_t>();
  std::fill_n(sums, columns, 0);
  for (int64_t row = 0; row < operands[0].shape()[0]; ++row)
    std::transform(sums, sums + columns, operands[0].data<Level>() + row * columns, sums, std::plus());
}

// Of a matrix of 8-bit weights. The host's general evaluator would take most of a model's loading time.
NodeId add_column_sums(Graph& graph, NodeId weights) {
  HostFunction function;
  function.type.dtype = DType::I32;
  function.type.dims = {graph.dims(weights)[1]};
  function.compute =
      graph.dtype(weights) == DType::U8 ? sum_level_columns<uint8_t> : sum_level_columns<int8_t>;
  return graph.add(std::move(function), {weights});
}

// sum((x - z) * w) = sum(x * w) - z * sum(w). It has no epilogue yet.
NodeId decompose_input_levels(Graph& graph, const Node& node) {
  std::vector<NodeId> operands = node.operands;
  const NodeId levels = std::exchange(operands[kGemmInputLevels], kAbsent);
  const NodeId weights = operands[kGemmWeights];
  NodeId column_sums = add_column_sums(graph, weights);
  if (operands[kGemmZeroPoints] != kAbsent) {
    const NodeId depth = add_sizes(graph, DType::I32, {}, {graph.dims(weights)[0]});
    column_sums = apply(graph, Opcode::Sub,
                        {column_sums, apply(graph, Opcode::Mul, {operands[kGemmZeroPoints], depth})});
  }
  const NodeId zero_point = cast(graph, slice(graph, levels, 0, 1, 1), DType::I32);
  return apply(graph, Opcode::Sub,
               {graph.add(node.op, operands), apply(graph, Opcode::Mul, {zero_point, column_sums})});
}

}  // namespace

bool uses_dynamic_levels(const Node& node) {
  return node.as<DynamicLevels>() || (node.as<MatMul>() && node.operands[kGemmInputLevels] != kAbsent);
}

NodeId decompose(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  graph.set_origin(node.origin);
  if (const auto* op = node.as<Interpolate>()) return decompose_interpolate(graph, *op, node.operands);
  if (node.as<DynamicLevels>()) return decompose_dynamic_levels(graph, node.operands[0]);
  if (uses_dynamic_levels(node) && node.type.dtype == DType::I32) return decompose_input_levels(graph, node);
  if (const auto* op = node.as<HostFunction>(); op != nullptr && op->spell_out)
    return op->spell_out(graph, node.operands[0]);
  if (const auto* op = node.as<Softmax>()) return decompose_softmax(graph, *op, node.operands[0]);
  if (const auto* op = node.as<Norm>()) return decompose_norm(graph, *op, node.operands);
  if (channel_norm_of(node.op) != nullptr) return decompose_channel_norm(graph, node);
  if (const auto* op = node.as<Attention>()) return decompose_attention(graph, *op, node.operands);
  if (const auto* op = node.as<QuantizeLinear>())
    return decompose_conversion(graph, Opcode::Quantize, *op, node);
  if (const auto* op = node.as<DequantizeLinear>())
    return decompose_conversion(graph, Opcode::Dequantize, *op, node);
  return kAbsent;
}

}  // namespace nybble
