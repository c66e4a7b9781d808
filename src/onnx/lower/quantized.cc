// The QLinear operators become dequantize, float operator, quantize, so that they and QDQ files
// reach the integer kernels by one path.
#include <bit>

#include "base/arithmetic.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using enum Opcode;

Value zeros_like(Value x, DType dtype) { return x.scalar(0).cast(dtype).expand(x.dims()); }

template <class Conversion>
Value convert(Value x, Value scale, Value zero_point, int64_t axis, int64_t block_size = 0) {
  Graph& graph = x.graph();
  if (is_float(zero_point.dtype()) || bits_of(zero_point.dtype()) > 32 || !is_float(scale.dtype())) {
    fail(ErrorKind::InvalidModel, "cannot quantize to {} with a {} scale", name_of(zero_point.dtype()),
         name_of(scale.dtype()));
  }
  Conversion op;
  Dims dims;
  if (block_size > 0) {
    op.axis = checked_axis(axis, x.rank());
    op.block_size = block_size;
    dims = x.dims();
    dims[op.axis] = floor_div(dims[op.axis] + block_size - 1, block_size);
    if (scale.rank() != x.rank())
      fail(ErrorKind::InvalidModel, "blocks need a scale of rank {}, not {}", x.rank(), scale.rank());
    for (int i = 0; i < x.rank(); ++i)
      graph.require(Condition::Kind::Equal, scale.dims()[i], dims[i], "the numbers of scales and of blocks");
  } else if (product(scale.dims()) != 1) {
    op.axis = checked_axis(axis, x.rank());
    dims = {x.dims()[op.axis]};
    graph.require(Condition::Kind::Equal, product(scale.dims()), dims[0],
                  "the number of scales and the size of their axis");
    if (scale.rank() == 1 && scale.dims()[0].known()) dims = scale.dims();
  }
  zero_point =
      product(zero_point.dims()) == 1 ? zero_point.reshape({}).expand(dims) : zero_point.reshape(dims);
  return {graph, graph.add(op, {x.id(), scale.cast(DType::F32).reshape(dims).id(), zero_point.id()})};
}

Value dequantize(Value x, Value scale, Value zero_point, int64_t axis = 0, int64_t block_size = 0) {
  if (zero_point.dtype() != x.dtype()) {
    fail(ErrorKind::InvalidModel, "the tensor is {}, but its zero point is {}", name_of(x.dtype()),
         name_of(zero_point.dtype()));
  }
  return convert<nybble::Dequantize>(x, scale, zero_point, axis, block_size);
}

// Input `i`, with its scale and zero point in the next two.
Value dequantized_input(const Lowering& node, size_t i, int64_t axis = 0) {
  const Value x = node.input(i);
  return dequantize(x, node.preferably_constant(i + 1),
                    node.has(i + 2) ? node.preferably_constant(i + 2) : x.scalar(0), axis);
}

// With the scale in input `i` and the zero point in the next.
void output_quantized(Lowering& node, Value y, size_t i, DType default_type) {
  const Value scale = node.preferably_constant(i);
  node.output(convert<nybble::Quantize>(
      y, scale, node.has(i + 1) ? node.preferably_constant(i + 1) : zeros_like(scale, default_type), 0));
}

// An int32 bias is in units of the product of the scales in inputs 1 and 4.
Value dequantized_bias(const Lowering& node, size_t i) {
  return node.input(i).cast(DType::F32) *
         (node.input(1).cast(DType::F32).reshape({}) * node.input(4).cast(DType::F32));
}

void lower_quantize(Lowering& node) {
  const int64_t output_type = node.integer("output_dtype", 0);
  const Value scale = node.input(1);
  const Value zero_point =
      node.has(2) ? node.input(2) : zeros_like(scale, output_type != 0 ? dtype_of(output_type) : DType::U8);
  node.output(convert<nybble::Quantize>(node.input(0).cast(DType::F32), scale, zero_point,
                                        node.integer("axis", 1), node.integer("block_size", 0)));
}

void lower_dequantize(Lowering& node) {
  const int64_t output_type = node.integer("output_dtype", 0);
  const Value x = node.input(0);
  const Value y = dequantize(x, node.input(1), node.has(2) ? node.input(2) : x.scalar(0),
                             node.integer("axis", 1), node.integer("block_size", 0));
  node.output(y.cast(output_type != 0 ? dtype_of(output_type) : node.input(1).dtype()));
}

void lower_dynamic_quantize(Lowering& node) {
  const Value x = node.float_input(0).cast(DType::F32);
  const Value flat = x.reshape({product(x.dims())});
  const Value low = flat.reduce(Reduction::Min, {0}).reshape({}).apply(Min, 0);
  const Value range = flat.reduce(Reduction::Max, {0}).reshape({}).apply(Max, 0) - low;
  const Value scale = select(range.apply(Equal, 0), range.scalar(1), range / 255);
  const Value zero_point = clamp((low.apply(Neg) / scale).apply(Round), 0, 255).cast(DType::U8);
  node.output(convert<nybble::Quantize>(x, scale, zero_point, 0));
  node.output(1, scale);
  node.output(2, zero_point);
}

// The operands of ConvInteger and MatMulInteger.
struct IntegerOperands {
  Value input, weights, input_zero_point, weight_zero_points;

  explicit IntegerOperands(const Lowering& node)
      : input(node.input(0, 1)),
        weights(node.input(1, 1)),
        input_zero_point(node.has(2) ? node.input(2) : input.scalar(0)),
        weight_zero_points(node.has(3) ? node.preferably_constant(3) : weights.scalar(0)) {
    if (!is_8bit(input.dtype()) || !is_8bit(weights.dtype()))
      fail(ErrorKind::InvalidModel, "the operands must be uint8 or int8");
    if (input_zero_point.dtype() != input.dtype() || weight_zero_points.dtype() != weights.dtype()) {
      fail(ErrorKind::InvalidModel, "each zero point must have its operand's type");
    }
    if (product(input_zero_point.dims()) == 1) input_zero_point = input_zero_point.reshape({});
  }

  bool has_kernel_zero_points() const {
    return weight_zero_points.is_constant() && weight_zero_points.rank() <= 1;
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

// A zero point that is computed when the model runs is taken out of the sums afterwards:
// sum((x - z) * w) = sum(x * w) - z * sum(w).
void lower_matmul_integer(Lowering& node) {
  const IntegerOperands operands(node);
  const auto& [a, b, a_zero, b_zero] = operands;
  const Value offset = (a_zero.rank() == 1 ? a_zero.along_axis(0, 2) : a_zero).cast(DType::I32);
  const Value centred_b = b.cast(DType::I32) - b_zero.cast(DType::I32);
  if (!operands.has_kernel_zero_points() || b.rank() == 1)
    return node.output(matrix_product(a.cast(DType::I32) - offset, centred_b));
  const NodeId zero_points = operands.kernel_zero_points(b.dims().back());
  if (operands.has_fixed_input_zero_point()) {
    return node.output(
        matrix_product(a, b, {.input_zero_point = operands.fixed_input_zero_point()}, zero_points));
  }
  const Value sums = matrix_product(a, b, {}, zero_points);
  Value column_sums = centred_b.reduce(Reduction::Sum, {b.rank() - 2});
  if (a.rank() == 1) column_sums = column_sums.reshape(sums.dims());
  node.output(sums - offset * column_sums);
}

void lower_conv_integer(Lowering& node) {
  const IntegerOperands operands(node);
  const auto& [x, weights, x_zero, weight_zeros] = operands;
  const Value centred =
      weights.cast(DType::I32) - weight_zeros.cast(DType::I32).along_axis(0, weights.rank());
  const Value offset = x_zero.reshape({}).cast(DType::I32);
  if (!operands.has_kernel_zero_points())
    return node.output(convolve(node, x.cast(DType::I32) - offset, centred));
  const NodeId zero_points = operands.kernel_zero_points(weights.dims()[0]);
  if (operands.has_fixed_input_zero_point()) {
    return node.output(
        convolve(node, x, weights, {.input_zero_point = operands.fixed_input_zero_point()}, zero_points));
  }
  const Value sums = convolve_padded_with(node, x, x_zero, weights, zero_points);
  node.output(sums - offset * centred.flatten(1).reduce(Reduction::Sum, {1}).along_axis(1, x.rank()));
}

void lower_qlinear_conv(Lowering& node) {
  Value y = convolve(node, dequantized_input(node, 0), dequantized_input(node, 3));
  if (node.has(8)) y = y + dequantized_bias(node, 8).along_axis(1, y.rank());
  output_quantized(node, y, 6, node.input(0).dtype());
}

void lower_qgemm(Lowering& node) {
  Value y = general_matrix_product(
      node, dequantized_input(node, 0), dequantized_input(node, 3, node.flag("transB") ? 0 : 1),
      node.has(6) ? std::optional(dequantized_bias(node, 6)) : std::nullopt, node.real("alpha", 1));
  if (!node.has(7)) return node.output(y);
  output_quantized(node, y, 7, node.input(0).dtype());
}

void lower_qlinear_concat(Lowering& node) {
  std::vector<Value> pieces = {dequantized_input(node, 2)};
  for (size_t i = 5; i < node.input_count(); i += 3) pieces.push_back(dequantized_input(node, i));
  output_quantized(node, concat(pieces, checked_axis(node.integer("axis"), pieces[0].rank())), 0,
                   node.input(2).dtype());
}

// Several zero points share a byte, low bits first, and each row of them starts a new byte.
Value unpack_zero_points(const Lowering& node, int bits, int64_t rows, int64_t groups) {
  const int64_t row_bytes = ceil_div(groups * bits, 8);
  const Value packed = node.input(3).reshape({rows, row_bytes});
  Graph& graph = node.graph();
  Tensor unpacked(DType::U8, {rows, groups});
  const Tensor bytes = graph.constant(packed.id());
  for (int64_t i = 0; i < unpacked.size(); ++i) {
    const int64_t bit = i % groups * bits;
    unpacked.mutable_data<uint8_t>()[i] =
        (bytes.data<uint8_t>()[i / groups * row_bytes + bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
  }
  return {graph, add_constant(graph, unpacked)};
}

void lower_matmul_nbits(Lowering& node) {
  Graph& graph = node.graph();
  const int64_t bits = node.integer("bits", 4);
  const int64_t group_size = node.integer("block_size");
  const int64_t depth = node.integer("K");
  const int64_t columns = node.integer("N");
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::Unsupported, "{}-bit weights are not supported", bits);
  if (group_size < 16 || group_size > 1 << 24 || !std::has_single_bit<uint64_t>(group_size)) {
    fail(ErrorKind::InvalidModel, "block_size is {}, but must be a power of two, 16 or more", group_size);
  }
  if (element_count(Shape{depth, columns}) == 0) fail(ErrorKind::InvalidModel, "K and N must be positive");
  if (node.has(4)) fail(ErrorKind::Unsupported, "g_idx is not supported");
  for (size_t i : {1, 2, 3}) {
    if (node.has(i) && !node.input(i).is_constant())
      fail(ErrorKind::Unsupported, "weights, scales and zero points must be constant");
  }
  const int64_t groups = ceil_div(depth, group_size);
  const Value x = node.float_input(0, 1);
  graph.require(Condition::Kind::Equal, x.dims().back(), depth, "the input's last size and K");
  Dims dims = x.rank() == 1 ? Dims{1, 1} : x.dims();
  dims.back() = depth;

  std::vector<NodeId> operands(kProductOperandCount, kAbsent);
  operands[kProductInput] = x.cast(DType::F32).reshape(dims).id();
  operands[kProductWeights] = node.input(1).reshape({columns, groups, group_size * bits / 8}).id();
  operands[kProductGroupScales] = node.input(2).cast(DType::F32).reshape({columns, groups}).id();
  if (node.has(3)) {
    const bool packed = node.input(3).dtype() == DType::U8;
    operands[kProductZeroPoints] = (packed ? unpack_zero_points(node, static_cast<int>(bits), columns, groups)
                                           : node.input(3).cast(DType::F32).reshape({columns, groups}))
                                       .id();
  }
  Value y(graph, graph.add(QuantizedMatMul{static_cast<int>(bits), group_size,
                                           node.integer("accuracy_level", 0) == 4},
                           operands));
  if (node.has(5)) y = y + node.input(5).cast(DType::F32);
  node.output((x.rank() == 1 ? y.reshape({columns}) : y).cast(x.dtype()));
}

}  // namespace

void add_quantized_lowerings(Lowerings& table) {
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = lower_quantize;
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = lower_dequantize;
  table["DynamicQuantizeLinear"] = lower_dynamic_quantize;
  table["MatMulInteger"] = lower_matmul_integer;
  table["ConvInteger"] = lower_conv_integer;
  table["QLinearConv"] = lower_qlinear_conv;
  table["QLinearMatMul"] = [](Lowering& node) {
    output_quantized(node, matrix_product(dequantized_input(node, 0, -2), dequantized_input(node, 3, -1)), 6,
                     node.input(0).dtype());
  };
  table["com.microsoft.MatMulNBits"] = lower_matmul_nbits;
  table["com.microsoft.QGemm"] = lower_qgemm;
  table["com.microsoft.QLinearConcat"] = lower_qlinear_concat;
  for (Opcode opcode : {Add, Mul}) {
    table[text("com.microsoft.QLinear{}", name_of(opcode))] = [opcode](Lowering& node) {
      output_quantized(node, dequantized_input(node, 0).apply(opcode, dequantized_input(node, 3)), 6,
                       node.input(0).dtype());
    };
  }

  using Node = const Lowering&;
  auto add_unary = [&](const char* name, Value (*function)(Node, Value)) {
    table[text("com.microsoft.QLinear{}", name)] = [function](Lowering& node) {
      const Value x = dequantized_input(node, 0);
      const int last = x.rank() - 1;
      const Value y = node.flag("channels_last") && last > 1
                          ? function(node, x.move_axis(last, 1)).move_axis(1, last)
                          : function(node, x);
      output_quantized(node, y, 3, node.input(0).dtype());
    };
  };
  add_unary("Sigmoid", [](Node, Value x) { return x.apply(Sigmoid); });
  add_unary("LeakyRelu", [](Node node, Value x) { return select(x < 0, x * node.real("alpha", 0.01F), x); });
  add_unary("AveragePool", [](Node node, Value x) { return pool(node, x, Pooling::Average); });
  add_unary("GlobalAveragePool",
            [](Node, Value x) { return x.reduce(Reduction::Mean, axes_between(2, x.rank())); });
}

}  // namespace nybble::onnx
