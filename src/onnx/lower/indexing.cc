// Operators that pick elements by position.
#include <algorithm>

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
  constexpr int64_t kLongestTable = 1 << 16;
  Graph& graph = indices.graph();
  if (size.known().value_or(INT64_MAX) <= kLongestTable) return iota(graph, size).gather(0, indices);
  const Value check =
      zeros(graph, DType::U8, {size}).gather(0, indices).cast(DType::I64);  // An eighth the size.
  const Value wide = indices.cast(DType::I64);
  return select(wide < 0, wide + size_scalar(graph, size), wide) + check;
}

// Positions in the leading axes of a tensor, as one row-major number.
struct FlatPositions {
  Value rows;
  int axes;

  FlatPositions(Value whole_rows, int leading_axes) : rows(whole_rows), axes(leading_axes) {}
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
  if (x.rank() == 1) return {indices, 1};  // Gather and Scatter check them.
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
FlatPositions tuple_positions(const Lowering& node, int64_t batch_dims) {
  const Value x = node.input(0);
  const Value indices = node.input(1, 1);
  const int last = indices.rank() - 1;
  const int batch_axes = checked_axis(batch_dims, indices.rank());
  const int64_t depth = fixed(node.graph(), indices.dims()[last], "the number of coordinates");
  if (batch_axes + depth > x.rank() || (depth == 0 && batch_axes > 0))
    fail(ErrorKind::InvalidModel, "indices {} do not fit data of rank {}", to_string(indices.dims()),
         x.rank());
  if (depth == 0)
    return {zeros(node.graph(), DType::I64, {indices.dims().begin(), indices.dims().end() - 1}), 0};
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

// The mean of each element and its updates. Integers round down.
Value scatter_mean(const FlatPositions& positions, Value x, Value updates) {
  const DType wide = is_float(x.dtype())       ? x.widened().dtype()
                     : x.dtype() == DType::U64 ? DType::U64
                                               : DType::I64;
  const Value sums = positions.scatter(x.cast(wide), updates.cast(wide), Combining::Add);
  const Value ones = size_scalar(x.graph(), 1);
  Dims by_row = x.dims();
  std::fill(by_row.begin() + positions.axes, by_row.end(), 1);
  const Value counts =
      positions.scatter(ones.expand(by_row), ones.expand(positions.rows.dims()), Combining::Add).cast(wide);
  const Value mean = sums / counts;
  return (wide == DType::I64 ? mean - (sums < mean * counts).cast(wide) : mean).cast(x.dtype());
}

// Input 2 goes into input 0, and must have the sizes `dims`.
void output_scattered(Lowering& node, const FlatPositions& positions, const Dims& dims) {
  const Value x = node.input(0);
  const Value updates = node.input_of_rank(2, static_cast<int>(dims.size()));
  for (size_t i = 0; i < dims.size(); ++i)
    node.graph().require(Condition::Kind::Equal, dims[i], updates.dims()[i],
                         "the sizes of indices and updates");
  const std::vector<std::string> names = {"none", "add", "mul", "max", "min", "mean"};  // As in Combining.
  const std::string name = node.choice("reduction", names);
  node.output(name == "mean"
                  ? scatter_mean(positions, x, updates)
                  : positions.scatter(
                        x, updates, static_cast<Combining>(std::ranges::find(names, name) - names.begin())));
}

void lower_scatter_nd(Lowering& node) {
  const FlatPositions positions = tuple_positions(node, 0);
  Dims dims(node.input(1).dims().begin(), node.input(1).dims().end() - 1);
  dims.insert(dims.end(), node.input(0).dims().begin() + positions.axes, node.input(0).dims().end());
  output_scattered(node, positions, dims);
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
  const Value given = node.input(1).reshape({x.dims()[1 - time_axis]}).along_axis(1 - time_axis, 2);
  const Value lengths = checked(given, given < 0, "a sequence's length is negative");
  std::vector<Value> positions(2, iota(node.graph(), x.dims()[1 - time_axis]).along_axis(1 - time_axis, 2));
  positions[time_axis] =
      checked_positions(select(time < lengths, lengths - time - 1, time), x.dims()[time_axis]);
  node.output(FlatPositions(x, positions).gather(x));
}

void lower_trilu(Lowering& node) {
  const Value x = node.input(0, 2);
  const Value rows = iota(node.graph(), x.dims()[x.rank() - 2]).along_axis(0, 2);
  const Value columns = iota(node.graph(), x.dims().back());
  const Value edge = node.has(1) ? rows + clamp(node.input(1).reshape({}), -0x1p48, 0x1p48) : rows;
  node.output(select(node.flag("upper", true) ? columns < edge : edge < columns, x.scalar(0), x));
}

}  // namespace

Value gather_elements(Value x, Value indices, int axis) {
  return element_positions(x, indices, axis).gather(x);
}

Value scatter_elements(Value x, Value indices, Value updates, int axis, Combining combining) {
  return element_positions(x, indices, axis).scatter(x, updates, combining);
}

void add_indexing_lowerings(Lowerings& table) {
  table["Gather"] = lower_gather;
  table["GatherElements"] = [](Lowering& node) {
    node.output(gather_elements(node.input(0), node.input(1),
                                checked_axis(node.integer("axis", 0), node.input(0).rank())));
  };
  table["Scatter"] = table["ScatterElements"] = [](Lowering& node) {
    const int axis = checked_axis(node.integer("axis", 0), node.input(0).rank());
    output_scattered(node, element_positions(node.input(0), node.input(1), axis), node.input(1).dims());
  };
  table["GatherND"] = table["com.microsoft.GatherND"] = [](Lowering& node) {
    node.output(tuple_positions(node, node.integer("batch_dims", 0)).gather(node.input(0)));
  };
  table["ScatterND"] = lower_scatter_nd;
  table["TensorScatter"] = lower_tensor_scatter;
  table["OneHot"] = lower_one_hot;
  table["ReverseSequence"] = lower_reverse_sequence;
  table["Trilu"] = table["com.microsoft.Trilu"] = lower_trilu;
}

}  // namespace nybble::onnx
