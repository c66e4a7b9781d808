// Operators that pick elements by position.
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using enum Opcode;

void lower_gather(Lowering& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  if (!indices.is_constant() || indices.rank() != 0 || is_float(indices.dtype()))
    return node.output(x.gather(axis, indices));
  // One known index is a slice, which consumers can often read in place.
  const int64_t index = node.constant_integer(1);
  node.graph().require(Condition::Kind::AtMost, index < 0 ? Dim(index) * -1 : Dim(index) + 1, x.dims()[axis],
                       "the size of the indexed axis");
  Dims dims = x.dims();
  dims.erase(dims.begin() + axis);
  node.output(x.slice(axis, index < 0 ? x.dims()[axis] + index : index, 1).reshape(dims));
}

// Positions on one axis, checked against its size and with negative ones counted from the end.
Value checked_positions(Value indices, const Dim& size) {
  return iota(indices.graph(), size).gather(0, indices);
}

Value gather_flat(Value x, int axes, Value positions) {
  Dims dims(x.dims().begin() + axes, x.dims().end());
  dims.insert(dims.begin(), product(std::span(x.dims()).first(axes)));
  return x.reshape(dims).gather(0, positions);
}

// The row-major position in x's leading axes, given the position on each.
Value flat_position(Value x, const std::vector<Value>& positions) {
  Value flat = positions[0];
  for (size_t axis = 1; axis < positions.size(); ++axis)
    flat = flat * size_scalar(x.graph(), x.dims()[axis]) + positions[axis];
  return flat;
}

void lower_gather_elements(Lowering& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  if (indices.rank() != x.rank())
    fail(ErrorKind::InvalidModel, "data and indices have ranks {} and {}", x.rank(), indices.rank());
  std::vector<Value> positions;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis)
      node.graph().require(Condition::Kind::AtMost, indices.dims()[other], x.dims()[other],
                           "the size of an axis of the data");
    positions.push_back(other == axis
                            ? checked_positions(indices, x.dims()[axis])
                            : iota(node.graph(), indices.dims()[other]).along_axis(other, x.rank()));
  }
  node.output(gather_flat(x, x.rank(), flat_position(x, positions)));
}

void lower_gather_nd(Lowering& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1, 1);
  const int batch_axes = checked_axis(node.integer("batch_dims", 0), indices.rank());
  const int64_t depth = indices.dims().back().known().value_or(0);
  if (depth < 1 || batch_axes + depth > x.rank())
    fail(ErrorKind::InvalidModel, "indices {} do not fit data of rank {}", to_string(indices.dims()),
         x.rank());
  const Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  std::vector<Value> positions;
  for (int axis = 0; axis < batch_axes; ++axis) {
    node.graph().require(Condition::Kind::Equal, dims[axis], x.dims()[axis],
                         "the batch sizes of indices and data");
    positions.push_back(iota(node.graph(), dims[axis]).along_axis(axis, indices.rank() - 1));
  }
  for (int64_t i = 0; i < depth; ++i) {
    positions.push_back(
        checked_positions(indices.slice(indices.rank() - 1, i, 1).reshape(dims), x.dims()[batch_axes + i]));
  }
  node.output(gather_flat(x, static_cast<int>(positions.size()), flat_position(x, positions)));
}

Value pad_by_gathering(Value x, int axis, const Dim& before, const Dim& after, const std::string& mode) {
  Graph& graph = x.graph();
  const Dim& size = x.dims()[axis];
  const Value position = iota(graph, before + size + after) - size_scalar(graph, before);
  const Value last = size_scalar(graph, size - 1);
  if (mode == "edge") return x.gather(axis, position.apply(Max, 0).apply(Min, last));
  if (mode == "wrap") return x.gather(axis, position.apply(Remainder, last + 1));
  if (mode != "reflect") fail(ErrorKind::InvalidModel, "'{}' is not a padding mode", mode);
  return x.gather(axis, last - (position.apply(Abs).apply(Remainder, last * 2) - last).apply(Abs));
}

void lower_pad(Lowering& node) {
  Value x = node.input(0);
  const Dims pads = node.opset() >= 11 ? node.sizes(1) : to_dims(node.integers("pads"));
  const std::vector<int> axes =
      node.has(3) ? checked_axes(node.axes(3), x.rank()) : axes_between(0, x.rank());
  if (pads.size() != 2 * axes.size())
    fail(ErrorKind::InvalidModel, "{} pads are given for {} axes", pads.size(), axes.size());
  const std::string mode = node.string("mode", "constant");
  const Value fill = node.has(2) && product(node.input(2).dims()) != 0 ? node.input(2).reshape({})
                                                                       : x.scalar(node.real("value", 0));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    const Dim kept = x.dims()[axes[i]] + min(before, 0) + min(after, 0);  // Negative pads crop.
    node.graph().require(Condition::Kind::AtMost, 0, kept, "the size left after cropping");
    x = x.slice(axes[i], max(before * -1, 0), kept);
    x = mode == "constant" ? x.pad(axes[i], max(before, 0), max(after, 0), fill)
                           : pad_by_gathering(x, axes[i], max(before, 0), max(after, 0), mode);
  }
  node.output(x);
}

void lower_trilu(Lowering& node) {
  const Value x = node.input(0, 2);
  const Value rows = iota(node.graph(), x.dims()[x.rank() - 2]).along_axis(0, 2);
  const Value diagonal = iota(node.graph(), x.dims().back()) - rows;
  const Value k = node.has(1) ? node.input(1).reshape({}) : diagonal.scalar(0);
  node.output(select(node.flag("upper", true) ? diagonal < k : k < diagonal, x.scalar(0), x));
}

}  // namespace

void add_indexing_lowerings(Lowerings& table) {
  table["Gather"] = lower_gather;
  table["GatherElements"] = lower_gather_elements;
  table["GatherND"] = lower_gather_nd;
  table["Pad"] = lower_pad;
  table["Trilu"] = lower_trilu;
}

}  // namespace nybble::onnx
