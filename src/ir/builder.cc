#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace nybble {
namespace {

// A transposition that moves only axes of size 1 leaves the elements in order.
bool keeps_order(const Dims& dims, const Copy& copy) {
  int previous = -1;
  for (const Copy::Axis& axis : copy.axes) {
    if (axis.size != dims[axis.source] || axis.start != 0) return false;
    if (axis.size == 1) continue;
    if (axis.step != 1 || axis.source < previous) return false;
    previous = axis.source;
  }
  return true;
}

// `wanted` if `size` is 1, else `size`. The max changes no value, but keeps the result to one term.
Dim stretched(const Dim& size, const Dim& wanted) { return max(size + (wanted - 1) * is_equal(size, 1), 0); }

// Whether the graph already requires `size` to be 1 or `wanted`. Without this, a mask that meets
// every layer of a network would make the expression for the batch size grow with each.
bool already_broadcasts(const Graph& graph, const Dim& size, const Dim& wanted) {
  return graph.is_required(Condition::Kind::Equal, stretched(size, wanted), wanted);
}

DType result_type(Opcode opcode, const std::vector<DType>& arguments) {
  const size_t first = opcode == Opcode::Select ? 1 : 0;
  const DType dtype = arguments[first];
  if (opcode == Opcode::Dequantize) return DType::F32;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const DType wanted = i < first ? DType::Bool : dtype;
    if (arguments[i] != wanted) {
      fail(ErrorKind::InvalidModel, "operands of type {} and {} do not match", name_of(wanted),
           name_of(arguments[i]));
    }
  }
  const bool needs_float = (opcode >= Opcode::Floor && opcode < Opcode::Add) || opcode == Opcode::Pow;
  const bool needs_integer = opcode == Opcode::Not || (opcode >= Opcode::And && opcode <= Opcode::Xor);
  if (is_float(dtype) ? needs_integer : needs_float) {
    fail(ErrorKind::InvalidModel, "{} does not take {}", name_of(opcode), name_of(dtype));
  }
  return opcode >= Opcode::Equal && opcode <= Opcode::LessOrEqual ? DType::Bool : dtype;
}

}  // namespace

NodeId add_input(Graph& graph, std::string name, DType dtype, const Shape& shape) {
  Dims dims = to_dims(shape);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] < 0)
      dims[axis] = Dim({Symbol::Kind::AxisOfInput, graph.size(), axis}, text("{}.{}", name, axis));
  }
  return graph.add(Input{std::move(name), {dtype, dims}}, {});
}

NodeId add_constant(Graph& graph, const Tensor& tensor) {
  return graph.add(Constant{{tensor.dtype(), to_dims(tensor.shape())}, [tensor] { return tensor; }}, {});
}

NodeId add_scalar(Graph& graph, DType dtype, double value) {
  return add_constant(graph, Tensor::of_reals(dtype, {}, {&value, 1}));
}

NodeId add_sizes(Graph& graph, DType dtype, const Shape& shape, Dims values) {
  return graph.add(ShapeValue{{dtype, to_dims(shape)}, std::move(values)}, {});
}

NodeId reshape(Graph& graph, NodeId x, Dims dims) {
  if (graph[x].as<Reshape>()) x = graph[x].operands[0];
  return graph.dims(x) == dims ? x : graph.add(Reshape{std::move(dims)}, {x});
}

NodeId with_rank(Graph& graph, NodeId x, int rank) {
  if (graph.rank(x) > rank)
    fail(ErrorKind::InvalidModel, "{} does not broadcast to rank {}", to_string(graph[x].type), rank);
  Dims dims = graph.dims(x);
  dims.insert(dims.begin(), rank - graph.rank(x), 1);
  return reshape(graph, x, std::move(dims));
}

NodeId along_axis(Graph& graph, NodeId vector, int axis, int rank) {
  Dims dims(rank, 1);
  dims[axis] = product(graph.dims(vector));
  return reshape(graph, vector, std::move(dims));
}

Copy identity_view(const Dims& dims) {
  Copy copy;
  for (int axis = 0; axis < std::ssize(dims); ++axis) copy.axes.push_back({axis, dims[axis]});
  return copy;
}

NodeId view(Graph& graph, NodeId x, Copy copy) {
  if (const auto* inner = graph[x].as<Copy>()) {
    for (Copy::Axis& axis : copy.axes) {
      const Copy::Axis& below = inner->axes[axis.source];
      const Dim step =
          axis.size == 1 ? axis.step : axis.step * below.step;  // One that is never taken may be huge.
      axis = {below.source, axis.size, below.start + axis.start * below.step, step};
    }
    x = graph[x].operands[0];
  }
  // Transpositions of computed tensors stay visible, so that the layout pass can cancel them.
  const bool in_order = std::ranges::is_sorted(copy.axes, {}, &Copy::Axis::source);
  if ((in_order || graph.is_constant(x)) && keeps_order(graph.dims(x), copy)) {
    Dims dims;
    for (const Copy::Axis& axis : copy.axes) dims.push_back(axis.size);
    return reshape(graph, x, std::move(dims));
  }
  return graph.add(std::move(copy), {x});
}

NodeId transpose(Graph& graph, NodeId x, const std::vector<int>& permutation) {
  Copy copy;
  for (int source : permutation) copy.axes.push_back({source, graph.dims(x)[source]});
  return view(graph, x, std::move(copy));
}

NodeId move_axis(Graph& graph, NodeId x, int from, int to) {
  std::vector<int> permutation(graph.rank(x));
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(graph, x, permutation);
}

NodeId slice(Graph& graph, NodeId x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  Copy copy = identity_view(graph.dims(x));
  copy.axes[axis] = {axis, size, start, step};
  return view(graph, x, std::move(copy));
}

NodeId expand(Graph& graph, NodeId x, const Dims& dims) {
  x = align_to(graph, x, dims);
  Copy copy = identity_view(graph.dims(x));
  for (Copy::Axis& axis : copy.axes) {
    if (axis.size == 1) axis = {axis.source, dims[axis.source], 0, 0};
  }
  return view(graph, x, std::move(copy));
}

Dims broadcast_dims(Graph& graph, const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_dims(graph, b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& size = result[a.size() - b.size() + i];
    if (b[i] == 1 || b[i] == size) continue;
    if (size == 1 || (b[i].known() && !size.known())) {
      size = b[i];
    } else if (!size.known() && !graph.assumes_no_broadcast() && !already_broadcasts(graph, b[i], size)) {
      size = already_broadcasts(graph, size, b[i]) ? b[i] : stretched(size, b[i]);
    }
  }
  return result;
}

NodeId align_to(Graph& graph, NodeId x, const Dims& dims) {
  static constexpr const char* kSubject = "sizes that broadcast together";
  x = with_rank(graph, x, static_cast<int>(dims.size()));
  Copy copy = identity_view(graph.dims(x));
  for (Copy::Axis& axis : copy.axes) {
    const Dim& wanted = dims[axis.source];
    if (axis.size == 1 || axis.size == wanted) continue;
    if (axis.size.known() || graph.assumes_no_broadcast()) {
      graph.require(graph.assumes_no_broadcast() ? Condition::Kind::AssumedEqual : Condition::Kind::Equal,
                    axis.size, wanted, kSubject);
      continue;
    }
    graph.require(Condition::Kind::Equal, stretched(axis.size, wanted), wanted, kSubject);
    axis = {axis.source, wanted, 0, 1 - is_equal(axis.size, 1)};
  }
  return view(graph, x, std::move(copy));
}

NodeId apply(Graph& graph, Opcode opcode, std::vector<NodeId> operands, std::optional<DType> result) {
  Dims dims;
  for (NodeId operand : operands) dims = broadcast_dims(graph, dims, graph.dims(operand));
  Expression expression;
  std::vector<DType> arguments;
  for (NodeId& operand : operands) {
    operand = align_to(graph, operand, dims);
    expression.push_back({Opcode::Load, graph.dtype(operand), {}, std::ssize(expression)});
    arguments.push_back(graph.dtype(operand));
  }
  Instruction instruction{opcode, result.value_or(result_type(opcode, arguments))};
  std::iota(instruction.arguments.begin(), instruction.arguments.begin() + arity_of(opcode), 0);
  expression.push_back(instruction);
  return graph.add(Elementwise{std::move(expression)}, std::move(operands));
}

NodeId apply(Graph& graph, Opcode opcode, NodeId x, double scalar) {
  return apply(graph, opcode, {x, add_scalar(graph, graph.dtype(x), scalar)});
}

NodeId cast(Graph& graph, NodeId x, DType dtype) {
  return graph.dtype(x) == dtype ? x : apply(graph, Opcode::Cast, {x}, dtype);
}

NodeId reduce(Graph& graph, Reduction reduction, NodeId x, std::vector<int> axes) {
  std::ranges::sort(axes);
  while (!axes.empty()) {
    Reduce op{reduction, axes.back() + 1, axes.back() + 1};
    for (; !axes.empty() && axes.back() == op.begin - 1; axes.pop_back()) --op.begin;
    x = graph.add(op, {x});
  }
  return x;
}

NodeId add_gemm(Graph& graph, Op op, NodeId input, NodeId weights) {
  std::vector<NodeId> operands = {input, weights};
  operands.resize(kGemmOperandCount, kAbsent);
  return graph.add(std::move(op), std::move(operands));
}

}  // namespace nybble
