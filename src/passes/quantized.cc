// Turns quantize/dequantize patterns into work on the stored integers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/guesses.h"
#include "passes/magnitudes.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// The longest sum of products of 8-bit differences that always fits in int32.
constexpr int64_t kLongestExactSum = 33025;

bool is_per_tensor(const Graph& graph, const Node& conversion) {
  return graph.rank(conversion.operands[1]) == 0;
}

bool has_constant_parameters(const Graph& graph, const Node& conversion) {
  return graph.is_constant(conversion.operands[1]) && graph.is_constant(conversion.operands[2]);
}

bool is_8bit_dequantize(const Graph& graph, const Node& node) {
  return node.as<DequantizeLinear>() && is_8bit(graph.dtype(node.operands[0])) &&
         has_constant_parameters(graph, node);
}

// Where a view or reshape puts the quantized axis, if it keeps that whole.
std::optional<int> moved_axis(const Node& mover, const Node& source, int axis) {
  if (mover.as<Reshape>()) {
    return axis == 0 && mover.type.rank() > 0 && mover.type.dims[0] == source.type.dims[0] ? std::optional(0)
                                                                                           : std::nullopt;
  }
  const auto* copy = mover.as<Copy>();
  if (copy == nullptr) return {};
  const auto moved = std::ranges::find(copy->axes, axis, &Copy::Axis::source);
  if (moved->start != 0 || moved->step != 1 || moved->size != source.type.dims[axis]) return {};
  return moved - copy->axes.begin();
}

// An epilogue's vectors have a fixed length, so a product whose width varies, as attention's q k^T
// does, is scaled afterwards. With x centred, sum(x * (w - z)) = sum(x * w) - z * sum(x).
NodeId scaled_sums(Graph& graph, const MatMul& op, const std::vector<NodeId>& operands, const Node& input,
                   const Node& weights) {
  NodeId sums = graph.add(op, operands);
  if (const double zero_point = *scalar_value(graph, weights.operands[2]); zero_point != 0) {
    const NodeId centred =
        apply(graph, Opcode::Sub, cast(graph, input.operands[0], DType::I32), op.input_zero_point);
    const NodeId row_sums = reduce(graph, Reduction::Sum, centred, {input.type.rank() - 1});
    sums = apply(graph, Opcode::Sub, {sums, apply(graph, Opcode::Mul, row_sums, zero_point)});
  }
  return apply(
      graph, Opcode::Mul,
      {cast(graph, sums, DType::F32), apply(graph, Opcode::Mul, {input.operands[1], weights.operands[1]})});
}

// Signed levels become unsigned by moving them and their zero point up by half the range.
Tensor pack_groups(const Tensor& levels, bool channels_first, const Shape& packed_shape) {
  Tensor packed(DType::U8, packed_shape);
  auto* bytes = packed.mutable_data<uint8_t>();
  std::fill_n(bytes, packed.size(), 0);
  const int bits = bits_of(levels.dtype());
  const int64_t shift = -lowest_of(levels.dtype());
  const int64_t row_bytes = packed_shape[1] * packed_shape[2];
  for (int64_t i = 0, element = 0; i < levels.shape()[0]; ++i) {
    for (int64_t j = 0; j < levels.shape()[1]; ++j) {
      const int64_t bit = (channels_first ? j : i) * bits;
      bytes[(channels_first ? i : j) * row_bytes + bit / 8] |= (levels.integer(element++) + shift)
                                                               << (bit % 8);
    }
  }
  return packed;
}

}  // namespace

NodeId match_grouped_weights(Graph& graph, NodeId id) {
  const auto* matmul = graph[id].as<MatMul>();
  if (matmul == nullptr) return kAbsent;
  const Node& weights = graph[graph[id].operands[kGemmWeights]];
  const auto* layout = weights.as<DequantizeLinear>();
  if (layout == nullptr || weights.stage != Stage::Constant || weights.type.rank() != 2) return kAbsent;
  const auto* stored = graph[weights.operands[0]].as<Constant>();
  const bool channels_first = matmul->transposed_weights;
  const int bits = bits_of(graph.dtype(weights.operands[0]));
  const int64_t group_size = layout->block_size;
  if (stored == nullptr || (bits != 4 && bits != 8) || layout->axis != (channels_first ? 1 : 0) ||
      group_size < 16 || group_size > 1024 || !std::has_single_bit<uint64_t>(group_size) ||
      product(weights.type.dims) == 0) {
    return kAbsent;
  }

  auto by_channel = [&](NodeId parameter) {
    return channels_first ? parameter : transpose(graph, parameter, {1, 0});
  };
  std::vector<NodeId> operands = graph[id].operands;
  operands[kGemmGroupScales] = by_channel(weights.operands[1]);
  const NodeId zero_points =
      apply(graph, Opcode::Sub, cast(graph, by_channel(weights.operands[2]), DType::I32),
            static_cast<double>(lowest_of(stored->type.dtype)));
  const std::vector<int64_t> values = graph.constant(zero_points).integers();
  if (std::ranges::count(values, 1 << (bits - 1)) != std::ssize(values))
    operands[kGemmZeroPoints] = cast(graph, zero_points, DType::U8);
  Shape shape = *known_shape(graph.dims(zero_points));
  shape.push_back(group_size * bits / 8);
  auto pack = [load = stored->load, channels_first, shape] {
    return pack_groups(load(), channels_first, shape);
  };
  operands[kGemmWeights] = graph.add(Constant{{DType::U8, to_dims(shape)}, pack}, {});
  return graph.add(QuantizedMatMul{.bits = bits, .group_size = group_size, .floats = matmul->floats},
                   operands);
}

// Moving and picking elements gives the same result before dequantizing as after.
NodeId delay_dequantize(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* pool = node.as<Pool>();
  if (!node.as<Copy>() && !node.as<Reshape>() && !node.as<Gather>() &&
      (pool == nullptr || pool->pooling != Pooling::Max))
    return kAbsent;
  const Node& source = graph[node.operands[0]];
  if (!is_8bit_dequantize(graph, source) || source.as<DequantizeLinear>()->block_size != 0) return kAbsent;
  if (pool != nullptr) {
    const double scale = scalar_value(graph, source.operands[1]).value_or(0);
    if (!(scale > 0 && std::isfinite(scale))) return kAbsent;
  }
  DequantizeLinear layout;
  if (!is_per_tensor(graph, source)) {
    const auto axis = moved_axis(node, source, source.as<DequantizeLinear>()->axis);
    if (!axis) return kAbsent;
    layout.axis = *axis;
  }
  std::vector<NodeId> operands = node.operands;
  operands[0] = source.operands[0];
  const NodeId moved =
      node.as<Copy>() ? view(graph, operands[0], *node.as<Copy>()) : graph.add(node.op, operands);
  return graph.add(layout, {moved, source.operands[1], source.operands[2]});
}

// Pieces that were 8-bit are requantized one by one, which may cancel or join an epilogue.
NodeId quantize_before_concat(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<QuantizeLinear>() || !is_8bit(node.type.dtype) || !is_per_tensor(graph, node)) return kAbsent;
  const Node& joined = graph[node.operands[0]];
  if (!joined.as<Concat>() || !graph.has_one_use(node.operands[0]) ||
      std::ranges::none_of(joined.operands,
                           [&](NodeId piece) { return is_8bit_dequantize(graph, graph[piece]); }))
    return kAbsent;
  std::vector<NodeId> pieces = joined.operands;
  std::unordered_map<NodeId, NodeId> quantized;
  for (NodeId& piece : pieces) {
    const auto [entry, is_new] = quantized.try_emplace(piece);
    if (is_new) entry->second = graph.add(node.op, {piece, node.operands[1], node.operands[2]});
    piece = entry->second;
  }
  return graph.add(joined.op, pieces);
}

// Only this order is lossless: dequantizing after quantizing still rounds and clamps.
NodeId cancel_requantize(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<QuantizeLinear>()) return kAbsent;
  const Node& source = graph[node.operands[0]];
  if (!is_8bit_dequantize(graph, source) || graph.dtype(source.operands[0]) != node.type.dtype)
    return kAbsent;
  for (int slot : {1, 2}) {
    const auto value = scalar_value(graph, node.operands[slot]);
    if (!value || value != scalar_value(graph, source.operands[slot])) return kAbsent;
  }
  return std::isnormal(static_cast<float>(*scalar_value(graph, node.operands[1])) * 256) ? source.operands[0]
                                                                                         : kAbsent;
}

// A reduction or an average pool takes in the Dequantize before it.
NodeId read_quantized(Graph& graph, NodeId id) {
  if (conversions_of(graph[id].op) == nullptr || graph[id].stage != Stage::Run) return kAbsent;
  const auto levels = arguments_of(graph, graph[id].operands[0], Opcode::Dequantize);
  const auto input = levels.empty() ? std::nullopt : quantization_of(graph, levels, graph.dtype(levels[0]));
  if (!input) return kAbsent;
  Op op = graph[id].op;
  conversions_of(op)->input = input;
  return graph.add(std::move(op), {levels[0]});
}

// One that has done so also takes in the Quantize after it.
NodeId write_quantized(Graph& graph, NodeId id) {
  const auto arguments = arguments_of(graph, id, Opcode::Quantize);
  if (arguments.empty() || !graph.has_one_use(arguments[0])) return kAbsent;
  const NodeId source = graph[arguments[0]].as<Reshape>() ? graph[arguments[0]].operands[0] : arguments[0];
  const Conversions* conversions = conversions_of(graph[source].op);
  if (conversions == nullptr || !conversions->input || !graph.has_one_use(source)) return kAbsent;
  const auto output = quantization_of(graph, arguments, graph.dtype(id));
  if (!output) return kAbsent;
  Op op = graph[source].op;
  conversions_of(op)->output = output;
  return reshape(graph, graph.add(std::move(op), graph[source].operands), graph.dims(id));
}

// Cast(sums) * (the input's scale * a constant), as dynamic quantizers write it.
NodeId scale_by_input_levels(Graph& graph, NodeId id) {
  const auto factors = arguments_of(graph, id, Mul);
  for (size_t i = 0; i < factors.size() && graph.dtype(id) == DType::F32; ++i) {
    const NodeId sums = first_argument(graph, factors[i], Cast);
    if (sums == kAbsent || !graph[sums].as<MatMul>() || !graph.has_one_use(sums) ||
        !graph.has_one_use(factors[i]) || graph.dtype(sums) != DType::I32 ||
        graph.dims(sums) != graph.dims(id) || !varies_by_channel_only(graph.dims(factors[1 - i])))
      continue;
    auto unshaped = [&](NodeId x) { return graph[x].as<Reshape>() ? graph[x].operands[0] : x; };
    std::vector<NodeId> operands = graph[sums].operands;
    const auto scales = arguments_of(graph, unshaped(factors[1 - i]), Mul);
    for (size_t j = 0; j < scales.size(); ++j) {
      const Node& picked = graph[unshaped(scales[j])];
      if (!picked.as<Copy>() || picked.operands[0] != operands[kGemmInputLevels] ||
          *picked.as<Copy>() != Copy{{{0, 1}}} || !magnitudes_of(graph, scales[1 - j]).is_ordinary())
        continue;
      const NodeId vector = reshape(graph, scales[1 - j], {product(graph.dims(scales[1 - j]))});
      operands[kGemmScale] = expand(graph, vector, {graph.dims(id).back()});
      return graph.add(graph[sums].op, operands);
    }
  }
  return kAbsent;
}

NodeId match_integer_gemm(Graph& graph, NodeId id) {
  if (!graph[id].as<Conv>() && !graph[id].as<MatMul>()) return kAbsent;
  Op op = graph[id].op;
  auto* conv = std::get_if<Conv>(&op);
  auto* matmul = std::get_if<MatMul>(&op);
  std::vector<NodeId> operands = graph[id].operands;
  const Node& input = graph[operands[kGemmInput]];
  const Node& weights = graph[operands[kGemmWeights]];
  if (!is_8bit_dequantize(graph, input) || !is_8bit_dequantize(graph, weights) ||
      !is_per_tensor(graph, input))
    return kAbsent;

  const int channel_axis = conv != nullptr ? 0 : weights.type.rank() - (matmul->transposed_weights ? 2 : 1);
  const auto* layout = weights.as<DequantizeLinear>();
  if (layout->block_size != 0 || (!is_per_tensor(graph, weights) && layout->axis != channel_axis))
    return kAbsent;
  const Dims channels = {weights.type.dims[channel_axis]};
  const Dim depth =
      conv != nullptr ? product(std::span(weights.type.dims).subspan(1)) : input.type.dims.back();
  const bool width_varies = !channels[0].known();
  auto has_ordinary_scales = [&](const Node& x) { return magnitudes_of(graph, x.operands[1]).is_ordinary(); };
  if ((width_varies && (conv != nullptr || !is_per_tensor(graph, weights))) || !has_ordinary_scales(input) ||
      !has_ordinary_scales(weights))
    return kAbsent;
  if (!guess_ordinary(graph, is_less(kLongestExactSum, depth), "a sum is too long for int32")) return kAbsent;

  (conv != nullptr ? conv->input_zero_point : matmul->input_zero_point) =
      static_cast<int32_t>(*scalar_value(graph, input.operands[2]));
  operands[kGemmInput] = input.operands[0];
  operands[kGemmWeights] = weights.operands[0];
  if (width_varies) return scaled_sums(graph, *matmul, operands, input, weights);
  operands[kGemmScale] =
      expand(graph, apply(graph, Opcode::Mul, {input.operands[1], weights.operands[1]}), channels);
  const std::vector<int64_t> zero_points = graph.constant(weights.operands[2]).integers();
  if (std::ranges::count(zero_points, 0) != std::ssize(zero_points)) {
    operands[kGemmZeroPoints] = expand(graph, cast(graph, weights.operands[2], DType::I32), channels);
  }
  return graph.add(std::move(op), std::move(operands));
}

}  // namespace nybble
