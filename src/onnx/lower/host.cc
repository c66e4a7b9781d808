// Rare operators that run as host functions.
#include <algorithm>
#include <cmath>

#include "ir/size_folding.h"
#include "onnx/host_functions.h"
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

using Tensors = std::span<const Tensor>;

// A list whose length only the data decides. `find` gives at most `capacity` numbers.
Value found_on_host(const std::vector<Value>& operands, const Dim& capacity,
                    const std::function<Shape(Tensors)>& find,
                    decltype(HostFunction::spell_out) spell_out = {}) {
  auto compute = [find](Tensors tensors, Tensor& output) {
    const Shape found = find(tensors);
    auto* numbers = output.mutable_data<int64_t>();
    numbers[0] = std::ssize(found);
    std::fill(std::ranges::copy(found, numbers + 1).out, numbers + output.size(), 0);
  };
  std::vector<NodeId> ids;
  for (const Value& operand : operands) ids.push_back(operand.id());
  Graph& graph = operands[0].graph();
  // Member by member: if a nested initializer throws, GCC destroys the earlier ones twice.
  HostFunction function;
  function.type.dtype = DType::I64;
  function.type.dims = {capacity + 1};
  function.compute = compute;
  function.spell_out = std::move(spell_out);
  const Value counted(graph, graph.add(std::move(function), ids));
  return counted.slice(0, 1, max(elements_as_dims(counted.graph(), counted.pick(0, 0).id())[0], 0));
}

// The same as found_on_host's list. Each element's number goes to its place among the nonzero ones.
NodeId spell_out_nonzero(Graph& graph, NodeId operand) {
  const Dim count = product(graph.dims(operand));
  const Value is_set = Value(graph, operand).reshape({count}).cast(DType::Bool);
  const Value ranks(graph, graph.add(Scan{}, {is_set.cast(DType::I32).id()}));
  const Value numbers = iota(graph, count);
  const Value places = select(is_set, ranks.cast(DType::I64), numbers + size_scalar(graph, count + 1));
  const Value total = is_set.cast(DType::I64).reduce(Reduction::Sum, {0});
  const Value slots = total.expand({count * 2 + 1}).unsqueeze(1);
  const Value list(graph, graph.add(Scatter{}, {slots.id(), places.id(), numbers.unsqueeze(1).id()}));
  return list.slice(0, 0, count + 1).reshape({count + 1}).id();
}

Value nonzero_positions(Value x) {
  return found_on_host(
      {x}, product(x.dims()), [](Tensors operands) { return find_nonzero(operands[0]); }, spell_out_nonzero);
}

// Row-major positions as a coordinate for each axis, stacked on `axis`.
Value coordinates_of(Value positions, const Dims& dims, int axis) {
  std::vector<Value> coordinates;
  for (size_t i = 0; i < dims.size(); ++i) {
    const Value stride = size_scalar(positions.graph(), product(std::span(dims).subspan(i + 1)));
    coordinates.push_back(
        (positions / stride).apply(Opcode::Remainder, size_scalar(positions.graph(), dims[i])));
  }
  return stack(coordinates, axis);
}

void lower_compress(Lowering& node) {
  const Value x = node.input(0);
  const Value kept = nonzero_positions(node.input_of_rank(1, 1));
  node.output(node.attribute("axis") != nullptr ? x.gather(checked_axis(node.integer("axis"), x.rank()), kept)
                                                : x.reshape({product(x.dims())}).gather(0, kept));
}

void lower_non_max_suppression(Lowering& node) {
  const Value scores = node.input_of_rank(1, 3);
  const Value boxes = node.input_of_rank(0, 3).reshape({scores.dims()[0], scores.dims()[2], 4});
  auto setting = [&](size_t i, double fallback) {
    return node.has(i) ? node.input(i).reshape({}) : scores.scalar(fallback);
  };
  const Value selected = found_on_host(
      {boxes, scores, setting(2, 0), setting(3, 0), setting(4, -HUGE_VAL)}, product(scores.dims()),
      [centred = node.flag("center_point_box")](Tensors operands) {
        return suppress(operands[0], operands[1],
                        {centred, operands[2].integer(0), operands[3].real(0), operands[4].real(0)});
      });
  node.output(coordinates_of(selected, scores.dims(), 1));
}

void lower_unique(Lowering& node) {
  Graph& graph = node.graph();
  const bool has_axis = node.attribute("axis") != nullptr;
  const Value x = has_axis ? node.input(0) : node.input(0).reshape({product(node.input(0).dims())});
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const Value rows = x.move_axis(axis, 0).flatten(1);
  const Dim& count = rows.dims()[0];
  const Value firsts = found_on_host({rows}, count, [sorted = node.flag("sorted", true)](Tensors operands) {
    Shape found = group_rows(operands[0]).second;
    if (!sorted) std::ranges::sort(found);
    return found;
  });
  const Value leaders = on_host({rows}, {DType::I64, {count}}, [](Tensors operands, Tensor& output) {
    std::ranges::copy(group_rows(operands[0]).first, output.mutable_data<int64_t>());
  });
  const Value group_of = scatter_elements(zeros(graph, DType::I64, {count}), firsts,
                                          iota(graph, firsts.dims()[0]), 0, Combining::Replace)
                             .gather(0, leaders);
  node.output(0, x.gather(axis, firsts));
  node.output(1, firsts);
  node.output(2, group_of);
  node.output(3, scatter_elements(zeros(graph, DType::I64, firsts.dims()), group_of,
                                  group_of.scalar(1).expand({count}), 0, Combining::Add));
}

void lower_det(Lowering& node) {
  const Value x = node.float_input(0, 2);
  node.graph().require(Condition::Kind::Equal, x.dims().end()[-2], x.dims().back(),
                       "the numbers of rows and columns");
  node.output(on_host({x}, {x.dtype(), {x.dims().begin(), x.dims().end() - 2}},
                      [](Tensors operands, Tensor& output) { find_determinants(operands[0], output); }));
}

void lower_bit_cast(Lowering& node) {
  const Value x = node.input(0);
  const DType dtype = dtype_of(node.integer("to"));
  if (size_of(dtype) != size_of(x.dtype()))
    fail(ErrorKind::InvalidModel, "{} and {} differ in size", name_of(x.dtype()), name_of(dtype));
  if (dtype == DType::Bool ||
      (!is_float(dtype) && !is_float(x.dtype()) && bits_of(dtype) == bits_of(x.dtype())))
    return node.output(x.cast(dtype));
  node.output(on_host({x}, {dtype, x.dims()}, [](Tensors operands, Tensor& output) {
    std::copy_n(operands[0].data(), output.byte_size(), output.mutable_data());
  }));
}

void lower_max_roi_pool(Lowering& node) {
  const Value x = node.input_of_rank(0, 4);
  const Value boxes = node.input_of_rank(1, 2).cast(DType::F32);
  node.graph().require(Condition::Kind::Equal, boxes.dims()[1], 5,
                       "the numbers of coordinates given and needed");
  const Shape bins = per_axis(node, "pooled_shape", {0, 0}, 1);
  node.output(on_host({x.cast(DType::F32), boxes},
                      {DType::F32, {boxes.dims()[0], x.dims()[1], bins[0], bins[1]}},
                      [scale = node.real("spatial_scale", 1)](Tensors operands, Tensor& output) {
                        pool_regions(operands[0], operands[1], scale, output);
                      })
                  .cast(node.float_input(0).dtype()));
}

}  // namespace

void add_host_lowerings(Lowerings& table) {
  table["NonZero"] = [](Lowering& node) {
    const Value x = node.input(0);
    node.output(coordinates_of(nonzero_positions(x), x.rank() == 0 ? Dims{1} : x.dims(), 0));
  };
  table["Compress"] = lower_compress;
  table["NonMaxSuppression"] = lower_non_max_suppression;
  table["Unique"] = lower_unique;
  table["Det"] = lower_det;
  table["BitCast"] = lower_bit_cast;
  table["MaxRoiPool"] = lower_max_roi_pool;
}

}  // namespace nybble::onnx
