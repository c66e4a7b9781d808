// Products with int32 results, and the quantization at run time that feeds them.
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// The uint8 tensor, its scale and its zero point.
std::array<Value, 3> quantize_dynamically(Value x) {
  x = x.cast(DType::F32);
  const Value levels(x.graph(), x.graph().add(DynamicLevels{}, {x.id()}));
  const Value scale = levels.pick(0, 0), zero_point = levels.pick(0, 1).cast(DType::U8);
  return {Value(x.graph(), x.graph().add(QuantizeLinear{}, {x.id(), scale.id(), zero_point.id()})), scale,
          zero_point};
}

// The DynamicLevels whose zero point this is, or kAbsent.
NodeId levels_behind(Value zero_point) {
  const Graph& graph = zero_point.graph();
  NodeId id = zero_point.id();
  for (const std::string_view name : {Elementwise::kName, Reshape::kName, Copy::kName}) {
    if (name_of(graph[id].op) != name) return kAbsent;
    if (const auto* op = graph[id].as<Elementwise>(); op != nullptr && op->expression.back().opcode != Cast)
      return kAbsent;
    id = graph[id].operands[0];
  }
  return graph[id].as<DynamicLevels>() ? id : kAbsent;
}

Value zero_point_in(const Lowering& node, size_t i) {
  return node.has(i) ? node.input(i) : node.input(0).scalar(0);
}

// The operands of ConvInteger and MatMulInteger.
struct IntegerOperands {
  Value input, weights, input_zero_point, weight_zero_points;

  IntegerOperands(const Lowering& node, Value x, Value x_zero_point, size_t weight_zero_slot)
      : input(x),
        weights(node.input(1, 1)),
        input_zero_point(x_zero_point),
        weight_zero_points(node.has(weight_zero_slot) ? node.preferably_constant(weight_zero_slot)
                                                      : weights.scalar(0)) {
    if (!is_8bit(input.dtype()) || !is_8bit(weights.dtype()))
      fail(ErrorKind::InvalidModel, "the operands must be uint8 or int8");
    if (input_zero_point.dtype() != input.dtype() || weight_zero_points.dtype() != weights.dtype()) {
      fail(ErrorKind::InvalidModel, "each zero point must have its operand's type");
    }
    if (product(input_zero_point.dims()) == 1) input_zero_point = input_zero_point.reshape({});
  }

  bool has_kernel_zero_points(const Dim& channels) const {
    return channels.known() && weight_zero_points.is_constant() && weight_zero_points.rank() <= 1;
  }
  NodeId kernel_zero_points(const Dim& channels) const {
    return weight_zero_points.cast(DType::I32).expand({channels}).id();
  }
  bool has_fixed_input_zero_point() const {
    return input_zero_point.is_constant() && input_zero_point.rank() == 0;
  }
  int32_t fixed_input_zero_point() const {
    return static_cast<int32_t>(input.graph().constant(input_zero_point.id()).integer(0));
  }
};

// A zero point that the kernel cannot take is taken out of the sums afterwards:
// sum((x - z) * w) = sum(x * w) - z * sum(w).
Value integer_matrix_product(const IntegerOperands& operands) {
  const auto& [a, b, a_zero, b_zero] = operands;
  const Value offset = (a_zero.rank() == 1 ? a_zero.along_axis(0, 2) : a_zero).cast(DType::I32);
  const Value centred_a = a.cast(DType::I32) - offset;
  const Value centred_b = b.cast(DType::I32) - b_zero.cast(DType::I32);
  const bool in_kernel = operands.has_kernel_zero_points(b.dims().back());
  if (b.rank() == 1 || (a.rank() == 1 && !in_kernel)) return matrix_product(centred_a, centred_b);
  if (const NodeId levels = levels_behind(a_zero);
      levels != kAbsent && in_kernel && a.rank() > 1 && b.rank() == 2) {
    std::vector<NodeId> slots(kGemmOperandCount, kAbsent);
    slots[kGemmInput] = a.id();
    slots[kGemmWeights] = b.id();
    slots[kGemmZeroPoints] = operands.kernel_zero_points(b.dims().back());
    slots[kGemmInputLevels] = levels;
    return {a.graph(), a.graph().add(MatMul{}, slots)};
  }
  const bool is_fixed = operands.has_fixed_input_zero_point();
  Value sums = matrix_product(a, b, {.input_zero_point = is_fixed ? operands.fixed_input_zero_point() : 0},
                              in_kernel ? operands.kernel_zero_points(b.dims().back()) : kAbsent);
  if (!is_fixed) {
    const Value column_sums =
        (in_kernel ? centred_b : b.cast(DType::I32)).reduce(Reduction::Sum, {b.rank() - 2});
    sums = sums - offset * (a.rank() == 1 ? column_sums.reshape(sums.dims()) : column_sums);
  }
  return in_kernel ? sums : sums - b_zero.cast(DType::I32) * centred_a.reduce(Reduction::Sum, {a.rank() - 1});
}

void lower_conv_integer(Lowering& node) {
  const IntegerOperands operands(node, node.input(0, 1), zero_point_in(node, 2), 3);
  const auto& [x, weights, x_zero, weight_zeros] = operands;
  const Value centred =
      weights.cast(DType::I32) - weight_zeros.cast(DType::I32).along_axis(0, weights.rank());
  const Value offset = x_zero.reshape({}).cast(DType::I32);
  if (!operands.has_kernel_zero_points(weights.dims()[0]))
    return node.output(convolve(node, x.cast(DType::I32) - offset, centred));
  const NodeId zero_points = operands.kernel_zero_points(weights.dims()[0]);
  if (operands.has_fixed_input_zero_point()) {
    return node.output(
        convolve(node, x, weights, {.input_zero_point = operands.fixed_input_zero_point()}, zero_points));
  }
  const Value sums = convolve_padded_with(node, x, x_zero, weights, zero_points);
  node.output(sums - offset * centred.flatten(1).reduce(Reduction::Sum, {1}).along_axis(1, x.rank()));
}

// ONNX Runtime's fused forms: the sums times both scales, plus a bias.
void output_scaled(Lowering& node, const IntegerOperands& operands, Value input_scale,
                   size_t weight_scale_slot, size_t bias_slot) {
  const Value scale = input_scale.cast(DType::F32) * node.input(weight_scale_slot).cast(DType::F32);
  const Value y = integer_matrix_product(operands).cast(DType::F32) *
                  (product(scale.dims()) == 1 ? scale.reshape({}) : scale);
  node.output((node.has(bias_slot) ? y + node.input(bias_slot).cast(DType::F32) : y)
                  .cast(node.input(weight_scale_slot).dtype()));
}

}  // namespace

void add_integer_lowerings(Lowerings& table) {
  table["DynamicQuantizeLinear"] = [](Lowering& node) {
    const auto parts = quantize_dynamically(node.float_input(0));
    for (size_t i = 0; i < parts.size(); ++i) node.output(i, parts[i]);
  };
  table["ConvInteger"] = lower_conv_integer;
  table["MatMulInteger"] = [](Lowering& node) {
    node.output(integer_matrix_product({node, node.input(0, 1), zero_point_in(node, 2), 3}));
  };
  table["com.microsoft.MatMulIntegerToFloat"] = [](Lowering& node) {
    output_scaled(node, {node, node.input(0, 1), zero_point_in(node, 4), 5}, node.input(2), 3, 6);
  };
  table["com.microsoft.DynamicQuantizeMatMul"] = [](Lowering& node) {
    const auto [levels, scale, zero_point] = quantize_dynamically(node.float_input(0, 1));
    output_scaled(node, {node, levels, zero_point, 3}, scale, 2, 4);
  };
}

}  // namespace nybble::onnx
