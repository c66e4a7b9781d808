// The QLinear operators become dequantize, float operator, quantize, so that they and QDQ files
// reach the integer kernels by one path.
#include "ir/narrowing.h"
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

Value zeros_like(Value x, DType dtype) { return zeros(x.graph(), dtype, x.dims()); }

template <class Conversion>
Value convert(Value x, Value scale, Value zero_point, int64_t axis, int64_t block_size = 0) {
  Graph& graph = x.graph();
  if (bits_of(zero_point.dtype()) > (is_float(zero_point.dtype()) ? 8 : 32)) {
    fail(ErrorKind::InvalidModel, "{} is not a quantized type", name_of(zero_point.dtype()));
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

// Each element's scale, for small floats, which round in a cast. It spreads their zero points too.
Value spread_scales(Value x, Value scale, int64_t axis, int64_t block_size) {
  if (product(scale.dims()) == 1) return scale.cast(DType::F32).reshape({});
  return convert<DequantizeLinear>(x.scalar(1).cast(DType::U8).expand(x.dims()), scale,
                                   zeros_like(scale, DType::U8), axis, block_size);
}

Value dequantize(Value x, Value scale, Value zero_point, int64_t axis = 0, int64_t block_size = 0) {
  if (zero_point.dtype() != x.dtype()) {
    fail(ErrorKind::InvalidModel, "the tensor is {}, but its zero point is {}", name_of(x.dtype()),
         name_of(zero_point.dtype()));
  }
  if (!is_float(x.dtype())) return convert<DequantizeLinear>(x, scale, zero_point, axis, block_size);
  return (x.cast(DType::F32) - spread_scales(x, zero_point, axis, block_size)) *
         spread_scales(x, scale, axis, block_size);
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
  node.output(convert<QuantizeLinear>(
      y, scale, node.has(i + 1) ? node.preferably_constant(i + 1) : zeros_like(scale, default_type), 0));
}

// An int32 bias is in units of the product of the scales in inputs 1 and 4.
Value dequantized_bias(const Lowering& node, size_t i) {
  return node.input(i).cast(DType::F32) *
         (node.input(1).cast(DType::F32).reshape({}) * node.input(4).cast(DType::F32));
}

void lower_quantize(Lowering& node) {
  node.ignore({"saturate"});  // Integers always do.
  const int64_t output_type = node.integer("output_dtype", 0);
  const Value scale = node.input(1);
  const Value zero_point =
      node.has(2) ? node.input(2) : zeros_like(scale, output_type != 0 ? dtype_of(output_type) : DType::U8);
  if (output_type != 0 && dtype_of(output_type) != zero_point.dtype())
    fail(ErrorKind::InvalidModel, "output_dtype is not the zero point's type, {}",
         name_of(zero_point.dtype()));
  const Value x = node.input(0).cast(DType::F32);
  const int64_t axis = node.integer("axis", 1);
  const int64_t block_size = node.integer("block_size", 0);
  const int64_t given = node.integer("precision", 0);
  const DType precision = given != 0 && is_half(dtype_of(given)) ? dtype_of(given) : DType::F32;
  if (!is_float(zero_point.dtype()) && precision == DType::F32)
    return node.output(convert<QuantizeLinear>(x, scale, zero_point, axis, block_size));

  auto rounded = [&](Value y) { return Value(y.graph(), cast(y.graph(), y.id(), precision)).widened(); };
  const Value steps = rounded(rounded(x) / rounded(spread_scales(x, scale, axis, block_size)));
  if (!is_float(zero_point.dtype()))
    return node.output(
        convert<QuantizeLinear>(steps, steps.scalar(1).expand(scale.dims()), zero_point, axis, block_size));
  // Subtracting a negated zero keeps the sign of a zero.
  const Value offset = spread_scales(x, zero_point, axis, block_size);
  node.output(
      convert_type(node, node.has(2) ? steps - (offset.scalar(0) - offset) : steps, zero_point.dtype()));
}

void lower_dequantize(Lowering& node) {
  const int64_t output_type = node.integer("output_dtype", 0);
  const Value x = node.input(0);
  const Value y = dequantize(x, node.input(1), node.has(2) ? node.input(2) : x.scalar(0),
                             node.integer("axis", 1), node.integer("block_size", 0));
  node.output(y.cast(output_type != 0 ? dtype_of(output_type) : node.input(1).dtype()));
}

void lower_qlinear_conv(Lowering& node) {
  const bool is_turned = node.flag("channels_last");
  const Value x = dequantized_input(node, 0);
  Value y = convolve(node, is_turned ? channels_first(x) : x, dequantized_input(node, 3));
  if (node.has(8)) y = y + dequantized_bias(node, 8).along_axis(1, y.rank());
  output_quantized(node, is_turned ? channels_last(y) : y, 6, node.input(0).dtype());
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

}  // namespace

void add_quantized_lowerings(Lowerings& table) {
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = lower_quantize;
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = lower_dequantize;
  table["QLinearConv"] = table["com.microsoft.QLinearConv"] = lower_qlinear_conv;
  table["QLinearMatMul"] = [](Lowering& node) {
    output_quantized(node, matrix_product(dequantized_input(node, 0, -2), dequantized_input(node, 3, -1)), 6,
                     node.input(0).dtype());
  };
  table["com.microsoft.QGemm"] = lower_qgemm;
  table["com.microsoft.QLinearConcat"] = lower_qlinear_concat;
  table["com.microsoft.QLinearWhere"] = [](Lowering& node) {
    output_quantized(node, select(node.input(0), dequantized_input(node, 1), dequantized_input(node, 4)), 7,
                     node.input(1).dtype());
  };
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
  add_unary("Softmax", [](Node node, Value x) {
    const int axis = checked_axis(node.integer("axis", -1), x.rank());
    return node.integer("opset") < 13 ? softmax(x.flatten(axis), 1).reshape(x.dims()) : softmax(x, axis);
  });
  add_unary("Sigmoid", [](Node, Value x) { return x.apply(Sigmoid); });
  add_unary("LeakyRelu", [](Node node, Value x) { return select(x < 0, x * node.real("alpha", 0.01F), x); });
  add_unary("AveragePool", [](Node node, Value x) { return pool(node, x, Pooling::Average); });
  add_unary("GlobalAveragePool",
            [](Node, Value x) { return x.reduce(Reduction::Mean, axes_between(2, x.rank())); });
}

}  // namespace nybble::onnx
