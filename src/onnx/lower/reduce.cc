#include <algorithm>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using Axes = const std::vector<int>&;

Value without_kept_axes(const Lowering& node, Value reduced, Axes axes) {
  if (node.flag("keepdims", true)) return reduced;
  Dims dims;
  for (int axis = 0; axis < reduced.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) dims.push_back(reduced.dims()[axis]);
  }
  return reduced.reshape(dims);
}

Value as_real(Value x) { return is_float(x.dtype()) ? x : x.cast(DType::F64); }

// Truncated once. The sum of 64-bit numbers may overflow, so quotients and remainders are summed apart.
Value integer_mean(Value x, Axes axes) {
  Dims sizes;
  for (const int axis : axes) sizes.push_back(x.dims()[axis]);
  const Value wide = x.dtype() == DType::U64 ? x : x.cast(DType::I64);
  const Value count = size_scalar(x.graph(), product(sizes)).cast(wide.dtype());
  if (bits_of(x.dtype()) < 64) return wide.reduce(Reduction::Sum, axes) / count;
  const Value rests = wide.apply(Remainder, count).reduce(Reduction::Sum, axes);
  const Value whole = (wide / count).reduce(Reduction::Sum, axes) + rests / count;
  const Value sign = whole.apply(Sign);
  return select(sign * rests.apply(Remainder, count) < 0, whole - sign, whole);
}

Value log_sum_exp(Value x, Axes axes) {
  x = as_real(x);
  // An infinite shift would turn an infinite result into NaN.
  const Value largest = x.reduce(Reduction::Max, axes);
  const Value shift = select(largest.apply(Abs) < HUGE_VAL, largest, x.scalar(0));
  return (x - shift).apply(Exp).reduce(Reduction::Sum, axes).apply(Log) + shift;
}

void lower_position(Lowering& node, Reduction reduction) {
  const Value x = node.input(0).widened();
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const Dim last = x.dims()[axis] - 1;
  const bool from_end = node.flag("select_last_index");
  const Value position = (from_end ? x.reversed(axis) : x).reduce(reduction, {axis});
  node.output(
      without_kept_axes(node, from_end ? size_scalar(node.graph(), last) - position : position, {axis}));
}

Value hardmax(Value x, int axis) {
  const Value positions = iota(x.graph(), x.dims()[axis]).along_axis(axis, x.rank());
  return positions.apply(Equal, x.widened().reduce(Reduction::ArgMax, {axis})).cast(x.dtype());
}

// Before opset 13, all axes from `axis` on form one row.
void lower_on_rows(Lowering& node, Value (*function)(Value, int)) {
  const Value x = node.float_input(0);
  const int axis = checked_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x.rank());
  node.output(node.opset() < 13 && axis != x.rank() - 1 ? function(x.flatten(axis), 1).reshape(x.dims())
                                                        : function(x, axis));
}

void lower_cumulative(Lowering& node, bool product) {
  Value x = node.input(0).widened();
  const int axis = checked_axis(node.constant_integer(1), x.rank());
  if (node.flag("reverse")) x = x.reversed(axis);
  if (node.flag("exclusive")) x = x.pad(axis, 1, 0, x.scalar(product ? 1 : 0)).slice(axis, 0, x.dims()[axis]);
  x = Value(node.graph(), node.graph().add(Scan{product ? Scanning::Product : Scanning::Sum, axis}, {x.id()}))
          .cast(node.input(0).dtype());
  node.output(node.flag("reverse") ? x.reversed(axis) : x);
}

void lower_top_k(Lowering& node) {
  node.ignore({"sorted"});  // Without it, any order will do.
  const Value x = node.input(0);
  const int axis = checked_axis(node.integer("axis", -1), x.rank());
  const int last = x.rank() - 1;
  const TopK op{node.opset() < 10 ? node.integer("k") : node.size(1), node.flag("largest", true)};
  const Value positions = Value(node.graph(), node.graph().add(op, {x.widened().move_axis(axis, last).id()}))
                              .move_axis(last, axis);
  node.output(0, gather_elements(x, positions, axis));
  node.output(1, positions);
}

}  // namespace

Value softmax(Value x, int axis, bool logarithm) {
  const int last = x.rank() - 1;
  const NodeId rows = x.widened().move_axis(axis, last).id();
  return Value(x.graph(), x.graph().add(Softmax{logarithm}, {rows})).move_axis(last, axis).cast(x.dtype());
}

void add_reduce_lowerings(Lowerings& table) {
  auto add = [&](const char* name, Value (*function)(Value, Axes)) {
    table[name] = [function](Lowering& node) {
      const Value x = node.input(0);
      std::vector<int> axes = checked_axes(node.axes(1), x.rank());
      if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
      node.output(without_kept_axes(node, function(x.widened(), axes).cast(x.dtype()), axes));
    };
  };
  add("ReduceSum", [](Value x, Axes axes) { return x.reduce(Reduction::Sum, axes); });
  add("ReduceMean", [](Value x, Axes axes) {
    const bool is_direct = is_float(x.dtype()) || (axes.size() == 1 && bits_of(x.dtype()) < 64);
    return is_direct ? x.reduce(Reduction::Mean, axes) : integer_mean(x, axes);
  });
  add("ReduceProd", [](Value x, Axes axes) { return x.reduce(Reduction::Product, axes); });
  add("ReduceMax", [](Value x, Axes axes) { return x.reduce(Reduction::Max, axes); });
  add("ReduceMin", [](Value x, Axes axes) { return x.reduce(Reduction::Min, axes); });
  add("ReduceL1", [](Value x, Axes axes) { return x.apply(Abs).reduce(Reduction::Sum, axes); });
  add("ReduceL2", [](Value x, Axes axes) {
    x = as_real(x);
    return (x * x).reduce(Reduction::Sum, axes).apply(Sqrt);
  });
  add("ReduceSumSquare", [](Value x, Axes axes) { return (x * x).reduce(Reduction::Sum, axes); });
  add("ReduceLogSum", [](Value x, Axes axes) { return as_real(x).reduce(Reduction::Sum, axes).apply(Log); });
  add("ReduceLogSumExp", log_sum_exp);

  for (auto [name, reduction] :
       {std::pair{"GlobalAveragePool", Reduction::Mean}, {"GlobalMaxPool", Reduction::Max}}) {
    table[name] = [reduction](Lowering& node) {
      const Value x = node.float_input(0, 2);
      node.output(x.widened().reduce(reduction, axes_between(2, x.rank())).cast(x.dtype()));
    };
  }
  table["ArgMax"] = [](Lowering& node) { lower_position(node, Reduction::ArgMax); };
  table["ArgMin"] = [](Lowering& node) { lower_position(node, Reduction::ArgMin); };
  table["Softmax"] = [](Lowering& node) {
    lower_on_rows(node, [](Value x, int axis) { return softmax(x, axis); });
  };
  table["LogSoftmax"] = [](Lowering& node) {
    lower_on_rows(node, [](Value x, int axis) { return softmax(x, axis, true); });
  };
  table["Hardmax"] = [](Lowering& node) { lower_on_rows(node, hardmax); };
  table["CumSum"] = [](Lowering& node) { lower_cumulative(node, false); };
  table["CumProd"] = [](Lowering& node) { lower_cumulative(node, true); };
  table["LogCumSumExp"] = [](Lowering& node) {
    const Value x = node.float_input(0, 1);
    const Scan op{Scanning::LogSumExp, checked_axis(node.integer("axis", 0), x.rank())};
    node.output(Value(node.graph(), node.graph().add(op, {x.widened().id()})).cast(x.dtype()));
  };
  table["TopK"] = lower_top_k;
  table["GlobalLpPool"] = [](Lowering& node) {
    const Value x = node.float_input(0, 2);
    const auto order = static_cast<double>(node.integer("p", 2));
    node.output(x.widened()
                    .apply(Abs)
                    .apply(Pow, order)
                    .reduce(Reduction::Sum, axes_between(2, x.rank()))
                    .apply(Pow, 1 / order)
                    .cast(x.dtype()));
  };
}

}  // namespace nybble::onnx
