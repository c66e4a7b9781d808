// Operators that pick elements by position.
#include "ir/size_folding.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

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
  node.output(x.pick(axis, index < 0 ? x.dims()[axis] + index : index));
}

// Positions on one axis, checked against its size and with negative ones counted from the end.
Value checked_positions(Value indices, const Dim& size) {
  return iota(indices.graph(), size).gather(0, indices);
}

// Positions in the leading axes of a tensor, as one row-major number.
struct FlatPositions {
  Value rows;
  int axes;

  FlatPositions(Value x, const std::vector<Value>& positions)
      : rows(positions[0]), axes(static_cast<int>(positions.size())) {
    for (int axis = 1; axis < axes; ++axis)
      rows = rows * size_scalar(x.graph(), x.dims()[axis]) + positions[axis];
  }

  Value gather(Value x) const {
    Dims dims(x.dims().begin() + axes, x.dims().end());
    dims.insert(dims.begin(), x.flatten(axes).dims()[0]);
    return x.reshape(dims).gather(0, rows);
  }

  Value scatter(Value x, Value updates, Combining combining) const {
    const Value table = x.flatten(axes);
    const Dim count = product(rows.dims());
    const NodeId result = x.graph().add(Scatter{combining}, {table.id(), rows.reshape({count}).id(),
                                                             updates.reshape({count, table.dims()[1]}).id()});
    return Value(x.graph(), result).reshape(x.dims());
  }
};

// Each index replaces one coordinate of its own position.
FlatPositions element_positions(Value x, Value indices, int axis) {
  if (indices.rank() != x.rank())
    fail(ErrorKind::InvalidModel, "data and indices have ranks {} and {}", x.rank(), indices.rank());
  std::vector<Value> positions;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis)
      x.graph().require(Condition::Kind::AtMost, indices.dims()[other], x.dims()[other],
                        "the size of an axis of the data");
    positions.push_back(other == axis ? checked_positions(indices, x.dims()[axis])
                                      : iota(x.graph(), indices.dims()[other]).along_axis(other, x.rank()));
  }
  return {x, positions};
}

// The last axis of input 1 holds coordinates.
FlatPositions tuple_positions(const Lowering& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1, 1);
  const int last = indices.rank() - 1;
  const int batch_axes = checked_axis(node.integer("batch_dims", 0), indices.rank());
  const int64_t depth = fixed(node.graph(), indices.dims()[last], "the number of coordinates");
  if (depth < 1 || batch_axes + depth > x.rank())
    fail(ErrorKind::InvalidModel, "indices {} do not fit data of rank {}", to_string(indices.dims()),
         x.rank());
  std::vector<Value> positions;
  for (int axis = 0; axis < batch_axes; ++axis) {
    node.graph().require(Condition::Kind::Equal, indices.dims()[axis], x.dims()[axis],
                         "the batch sizes of indices and data");
    positions.push_back(iota(node.graph(), indices.dims()[axis]).along_axis(axis, last));
  }
  for (int64_t i = 0; i < depth; ++i)
    positions.push_back(checked_positions(indices.pick(last, i), x.dims()[batch_axes + i]));
  return {x, positions};
}

Combining combining_of(const Lowering& node) {
  const std::string name = node.string("reduction", "none");
  for (auto [known, combining] : {std::pair{"none", Combining::Replace},
                                  {"add", Combining::Add},
                                  {"mul", Combining::Mul},
                                  {"max", Combining::Max},
                                  {"min", Combining::Min}}) {
    if (name == known) return combining;
  }
  fail(ErrorKind::InvalidModel, "'{}' is not a reduction", name);
}

void lower_tensor_scatter(Lowering& node) {
  Graph& graph = node.graph();
  const Value cache = node.input(0, 2);
  const Value update = node.input_of_rank(1, cache.rank());
  const int axis = checked_axis(node.integer("axis", -2), cache.rank());
  std::vector<Value> positions;
  for (int i = 0; i <= axis; ++i)
    positions.push_back(iota(graph, (i < axis ? cache : update).dims()[i]).along_axis(i, axis + 1));
  Value& slots = positions.back();
  if (node.has(2)) slots = slots + node.input(2).along_axis(0, axis + 1);
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    slots = slots.apply(Remainder, size_scalar(graph, cache.dims()[axis]));
  slots = checked_positions(slots, cache.dims()[axis]);
  node.output(FlatPositions(cache, positions).scatter(cache, update, Combining::Replace));
}

void lower_one_hot(Lowering& node) {
  const Value indices = node.input(0).cast(DType::I64);
  const int axis = checked_axis(node.integer("axis", -1), indices.rank() + 1);
  const Value depth = node.input(1).cast(DType::I64).reshape({});
  const Value classes = iota(node.graph(), max(elements_as_dims(node.graph(), depth.id())[0], 0))
                            .along_axis(axis, indices.rank() + 1);
  const Value wanted =
      (node.opset() >= 11 ? select(indices < 0, indices + depth, indices) : indices).unsqueeze(axis);
  const Value values = node.input(2).reshape({2});
  node.output(select(classes.apply(Equal, wanted), values.pick(0, 1), values.pick(0, 0)));
}

void lower_reverse_sequence(Lowering& node) {
  const Value x = node.input(0, 2);
  const int time_axis = checked_axis(node.integer("time_axis", 0), 2);
  if (checked_axis(node.integer("batch_axis", 1), 2) == time_axis)
    fail(ErrorKind::InvalidModel, "batch_axis and time_axis are both {}", time_axis);
  const Value time = iota(node.graph(), x.dims()[time_axis]).along_axis(time_axis, 2);
  const Value lengths = node.input(1).along_axis(1 - time_axis, 2);
  std::vector<Value> positions(2, iota(node.graph(), x.dims()[1 - time_axis]).along_axis(1 - time_axis, 2));
  positions[time_axis] =
      checked_positions(select(time < lengths, lengths - time - 1, time), x.dims()[time_axis]);
  node.output(FlatPositions(x, positions).gather(x));
}

// Negative amounts crop.
Value crop(Value x, int axis, const Dim& before, const Dim& after) {
  const Dim kept = x.dims()[axis] + min(before, 0) + min(after, 0);
  x.graph().require(Condition::Kind::AtMost, 0, kept, "the size left after cropping");
  return x.slice(axis, max(before * -1, 0), kept);
}

void lower_center_crop_pad(Lowering& node) {
  Value x = node.input(0);
  const Dims sizes = node.sizes(1);
  const std::vector<int> axes = node.attribute("axes") != nullptr
                                    ? checked_axes(node.integers("axes"), x.rank())
                                    : axes_between(0, x.rank());
  if (sizes.size() != axes.size())
    fail(ErrorKind::InvalidModel, "{} sizes are given for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim excess = max(x.dims()[axes[i]] - sizes[i], 0);
    const Dim lack = max(sizes[i] - x.dims()[axes[i]], 0);
    x = crop(x, axes[i], floor_div(excess, 2) * -1, floor_div(excess, 2) - excess)
            .pad(axes[i], floor_div(lack, 2), lack - floor_div(lack, 2), x.scalar(0));
  }
  node.output(x);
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
    x = crop(x, axes[i], before, after);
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

Value gather_elements(Value x, Value indices, int axis) {
  return element_positions(x, indices, axis).gather(x);
}

Value scatter_elements(Value x, Value indices, Value updates, int axis, Combining combining) {
  if (updates.rank() != indices.rank())
    fail(ErrorKind::InvalidModel, "indices and updates have ranks {} and {}", indices.rank(), updates.rank());
  for (int i = 0; i < indices.rank(); ++i)
    x.graph().require(Condition::Kind::Equal, indices.dims()[i], updates.dims()[i],
                      "the sizes of indices and updates");
  return element_positions(x, indices, axis).scatter(x, updates, combining);
}

void add_indexing_lowerings(Lowerings& table) {
  table["Gather"] = lower_gather;
  table["GatherElements"] = [](Lowering& node) {
    node.output(gather_elements(node.input(0), node.input(1),
                                checked_axis(node.integer("axis", 0), node.input(0).rank())));
  };
  table["Scatter"] = table["ScatterElements"] = [](Lowering& node) {
    node.output(scatter_elements(node.input(0), node.input(1), node.input(2),
                                 checked_axis(node.integer("axis", 0), node.input(0).rank()),
                                 combining_of(node)));
  };
  table["GatherND"] = [](Lowering& node) { node.output(tuple_positions(node).gather(node.input(0))); };
  table["ScatterND"] = [](Lowering& node) {
    node.output(tuple_positions(node).scatter(node.input(0), node.input(2), combining_of(node)));
  };
  table["TensorScatter"] = lower_tensor_scatter;
  table["OneHot"] = lower_one_hot;
  table["ReverseSequence"] = lower_reverse_sequence;
  table["CenterCropPad"] = lower_center_crop_pad;
  table["Pad"] = lower_pad;
  table["Trilu"] = lower_trilu;
}

}  // namespace nybble::onnx
