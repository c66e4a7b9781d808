// Folds the elementwise nodes that follow a product into it, one at a time.
#include <algorithm>
#include <cmath>

#include "ir/activation.h"
#include "ir/builder.h"
#include "passes/magnitudes.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

using Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Div, Opcode::Max, Opcode::Min;

// An editable copy of a product that nothing but the node being folded reads.
class Product {
 public:
  static std::optional<Product> behind(Graph& graph, NodeId id) {
    if (!graph.has_one_use(id)) return {};
    const Node& node = graph[id];
    if (node.as<Reshape>()) {
      const Dims& before = graph.dims(node.operands[0]);
      const bool keeps_channels =
          !before.empty() && node.type.rank() > 0 && before.back() == node.type.dims.back();
      return keeps_channels ? behind(graph, node.operands[0]) : std::nullopt;
    }
    if (const auto arguments = arguments_of(graph, id, Opcode::Dequantize); !arguments.empty()) {
      // The round trip stays, since it rounds and clamps.
      const auto quantization = quantization_of(graph, arguments, graph.dtype(arguments[0]));
      auto product = quantization ? behind(graph, arguments[0]) : std::nullopt;
      if (!product || product->epilogue().output != quantization || !product->is_still_affine()) return {};
      product->epilogue().before_residual = std::exchange(product->epilogue().output, {});
      return product;
    }
    const bool has_epilogue =
        epilogue_of(node.op) != nullptr && (node.type.dtype == DType::F32 || is_8bit(node.type.dtype));
    return has_epilogue && node.type.dims.back().known() ? std::optional(Product(graph, node)) : std::nullopt;
  }

  // Takes in `opcode(this, other)`, if the epilogue's order allows.
  bool absorb(Opcode opcode, std::span<const NodeId> arguments, NodeId other, DType result) {
    if (epilogue().output) return false;
    switch (opcode) {
      case Add: return graph_->is_constant(other) ? shift(Add, other) : add_residual(other);
      case Sub: return shift(Sub, other);
      case Mul:
      case Div: return rescale(opcode, other);
      case Max:
      case Min: return clamp(opcode, other);
      case Opcode::Quantize:
        if (is_integer()) epilogue().output = quantization_of(*graph_, arguments, result);
        return epilogue().output.has_value();
      default:
        if (epilogue().activation != Activation::None || !activation_of(opcode)) return false;
        epilogue().activation = *activation_of(opcode);
        return true;
    }
  }

  NodeId add_as(const Dims& dims) { return reshape(*graph_, graph_->add(op_, operands_), dims); }

 private:
  Product(Graph& graph, const Node& node)
      : graph_(&graph), op_(node.op), operands_(node.operands), dims_(node.type.dims) {}

  Epilogue& epilogue() { return *epilogue_of(op_); }
  bool is_integer() const { return is_8bit(graph_->dtype(operands_[kGemmInput])); }
  bool takes_residual() {
    return operands_[kGemmResidual] == kAbsent && epilogue().activation == Activation::None;
  }
  bool is_still_affine() { return takes_residual() && !epilogue().before_residual; }

  // A constant as a vector over the output channels.
  NodeId by_channel(NodeId constant) {
    if (!is_still_affine() || !graph_->is_constant(constant) ||
        !varies_by_channel_only(graph_->dims(constant)))
      return kAbsent;
    return expand(*graph_, reshape(*graph_, constant, {graph_->dims(constant).back()}), {dims_.back()});
  }

  bool shift(Opcode opcode, NodeId constant) {
    const NodeId amount = by_channel(constant);
    if (amount == kAbsent) return false;
    NodeId& bias = operands_[kGemmBias];
    if (bias != kAbsent && !can_merge_terms(magnitudes_of(*graph_, bias))) return false;
    bias = apply(*graph_, opcode, {bias == kAbsent ? add_scalar(*graph_, DType::F32, 0) : bias, amount});
    return true;
  }

  NodeId inverse(NodeId x) { return apply(*graph_, Div, {add_scalar(*graph_, DType::F32, 1), x}); }

  bool rescale(Opcode opcode, NodeId constant) {
    const NodeId factor = by_channel(constant);
    if (factor == kAbsent) return false;
    const Magnitudes sizes = magnitudes_of(*graph_, opcode == Div ? inverse(factor) : factor);
    const auto* matmul = std::get_if<MatMul>(&op_);
    const bool is_grouped = std::holds_alternative<QuantizedMatMul>(op_);
    // Narrow weights could not hold the product.
    const bool uses_scale = !is_grouped && graph_->dtype(operands_[kGemmWeights]) != DType::F32;
    NodeId& target = operands_[uses_scale ? kGemmScale : is_grouped ? kGemmGroupScales : kGemmWeights];
    if (target == kAbsent) target = expand(*graph_, add_scalar(*graph_, DType::F32, 1), {dims_.back()});
    NodeId& bias = operands_[kGemmBias];
    // Weights that are multiplied in 16 bits must keep the values that they have in that type.
    if ((!uses_scale && !is_grouped && is_half(floats_of(op_)->operands)) ||
        !can_merge_factors(magnitudes_of(*graph_, target), sizes) ||
        (bias != kAbsent && !magnitudes_of(*graph_, bias).is_ordinary()))
      return false;
    const int rank = graph_->rank(target);
    const int axis = matmul == nullptr || uses_scale ? 0 : rank - (matmul->transposed_weights ? 2 : 1);
    target = apply(*graph_, opcode, {target, along_axis(*graph_, factor, axis, rank)});
    if (bias != kAbsent) bias = apply(*graph_, opcode, {bias, factor});
    return true;
  }

  bool add_residual(NodeId residual) {
    if (!takes_residual() || (*graph_)[residual].stage != Stage::Run) return false;
    // A residual that was not channels-last has a view between it and its Dequantize.
    const auto* copy = (*graph_)[residual].as<Copy>();
    const NodeId source = copy != nullptr ? (*graph_)[residual].operands[0] : residual;
    if (const auto arguments = arguments_of(*graph_, source, Opcode::Dequantize);
        is_integer() && !arguments.empty()) {
      epilogue().residual = quantization_of(*graph_, arguments, graph_->dtype(arguments[0]));
      if (epilogue().residual) residual = copy != nullptr ? view(*graph_, arguments[0], *copy) : arguments[0];
    }
    operands_[kGemmResidual] = reshape(*graph_, residual, dims_);
    return true;
  }

  bool clamp(Opcode opcode, NodeId constant) {
    const double limit = scalar_value(*graph_, constant).value_or(NAN);
    Epilogue& stages = epilogue();
    if (std::isnan(limit) ||
        (stages.activation != Activation::None && stages.activation != Activation::Clamp))
      return false;
    stages.activation = Activation::Clamp;
    for (float* bound : {&stages.clamp_low, &stages.clamp_high}) {
      *bound = opcode == Max ? std::max<float>(*bound, limit) : std::min<float>(*bound, limit);
    }
    return true;
  }

  Graph* graph_;
  Op op_;
  std::vector<NodeId> operands_;
  Dims dims_;
};

}  // namespace

NodeId fuse_epilogue(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<Elementwise>()) return kAbsent;
  const Opcode opcode = node.as<Elementwise>()->expression.back().opcode;
  const auto arguments = arguments_of(graph, id, opcode);
  const bool commutes = opcode == Add || opcode == Mul || opcode == Max || opcode == Min;
  for (size_t i = 0; i < (commutes ? 2 : 1) && i < arguments.size(); ++i) {
    const NodeId other = arguments.size() == 2 ? arguments[1 - i] : kAbsent;
    const bool partial_residual =
        opcode == Add && !graph.is_constant(other) && is_broadcast(graph.dims(other), node.type.dims);
    if (partial_residual || is_broadcast(graph.dims(arguments[i]), node.type.dims)) continue;
    auto product = Product::behind(graph, arguments[i]);
    if (product && product->absorb(opcode, arguments, other, node.type.dtype))
      return product->add_as(graph.dims(arguments[i]));
  }
  return kAbsent;
}

}  // namespace nybble
