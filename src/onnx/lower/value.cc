#include "onnx/lower/value.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "ir/narrowing.h"
#include "onnx/importer.h"

namespace nybble::onnx {
namespace {

void expect_axis(const Value& x, int axis) {
  if (axis < 0 || axis >= x.rank())
    fail(ErrorKind::InvalidModel, "an operand of rank {} has no axis {}", x.rank(), axis);
}

}  // namespace

Tensor Value::constant(const std::string& subject) const {
  if (is_constant()) return graph_->constant(id_);
  std::optional<NeedsInput> need;
  std::unordered_set<NodeId> visited = {id_};
  for (std::vector<NodeId> roots = {id_}; !roots.empty();) {
    for (NodeId ancestor : graph_->ancestors(std::exchange(roots, {}))) {
      const Node& node = (*graph_)[ancestor];
      const auto* input = node.as<Input>();
      if (input != nullptr && node.type.rank() > 1)
        fail(ErrorKind::Unsupported, "{} must not depend on the contents of input '{}'", subject,
             input->name);
      if (input != nullptr) need.emplace(input->name, NeedsInput::Part::Value);
      for (const Dim& size : node.sizes()) {
        for (const Symbol& symbol : size.symbols()) {
          if (symbol.kind == Symbol::Kind::AxisOfInput) {
            need.emplace((*graph_)[symbol.node].as<Input>()->name, NeedsInput::Part::Size, symbol.index);
          } else if (visited.insert(symbol.node).second) {
            roots.push_back(symbol.node);
          }
        }
      }
    }
  }
  if (need) throw NeedsInput(*need);
  fail(ErrorKind::Unsupported, "{} must be constant, but is computed when the model runs", subject);
}

Value Value::unsqueeze(int axis) const {
  Dims longer = dims();
  longer.insert(longer.begin() + axis, 1);
  return reshape(longer);
}

Value Value::pick(int axis, const Dim& index) const {
  Dims shorter = dims();
  shorter.erase(shorter.begin() + axis);
  return slice(axis, index, 1).reshape(shorter);
}

Value Value::reversed(int axis) const { return slice(axis, dims()[axis] - 1, dims()[axis], -1); }

Value Value::scalar(double value) const { return with(add_scalar(*graph_, dtype(), value)); }
Value Value::apply(Opcode opcode) const { return with(nybble::apply(*graph_, opcode, {id_})); }
Value Value::apply(Opcode opcode, Value other) const {
  return with(nybble::apply(*graph_, opcode, {id_, other.id_}));
}
Value Value::apply(Opcode opcode, double other) const { return apply(opcode, scalar(other)); }
Value Value::cast(DType dtype) const {
  const bool narrows = this->dtype() == DType::F32 && is_half(dtype);
  return with(narrows ? narrow(*graph_, id_, dtype) : nybble::cast(*graph_, id_, dtype));
}
Value Value::widened() const { return is_half(dtype()) ? cast(DType::F32) : *this; }

Value Value::reshape(Dims dims) const { return with(nybble::reshape(*graph_, id_, std::move(dims))); }

Value Value::flatten(int axis) const {
  if (axis != rank()) expect_axis(*this, axis);
  const std::span<const Dim> all = dims();
  return reshape({product(all.first(axis)), product(all.subspan(axis))});
}

Value Value::along_axis(int axis, int rank) const {
  return with(nybble::along_axis(*graph_, id_, axis, rank));
}
Value Value::transpose(const std::vector<int>& permutation) const {
  for (const int axis : permutation) expect_axis(*this, axis);
  return with(nybble::transpose(*graph_, id_, permutation));
}
Value Value::move_axis(int from, int to) const {
  for (const int axis : {from, to}) expect_axis(*this, axis);
  return with(nybble::move_axis(*graph_, id_, from, to));
}

Value Value::slice(int axis, const Dim& start, const Dim& size, const Dim& step) const {
  expect_axis(*this, axis);
  return with(nybble::slice(*graph_, id_, axis, start, size, step));
}

Value Value::expand(const Dims& dims) const { return with(nybble::expand(*graph_, id_, dims)); }
Value Value::gather(int axis, Value indices) const {
  expect_axis(*this, axis);
  return with(graph_->add(Gather{axis}, {id_, indices.id_}));
}
Value Value::reduce(Reduction reduction, std::vector<int> axes) const {
  for (const int axis : axes) expect_axis(*this, axis);
  return with(nybble::reduce(*graph_, reduction, id_, std::move(axes)));
}

Value Value::pad(int axis, const Dim& before, const Dim& after, Value fill) const {
  expect_axis(*this, axis);
  auto margin = [&](const Dim& size) {
    Dims margin_dims = dims();
    margin_dims[axis] = size;
    return fill.expand(margin_dims);
  };
  return concat({margin(before), *this, margin(after)}, axis);
}

Value select(Value condition, Value if_true, Value if_false) {
  return {condition.graph(),
          apply(condition.graph(), Opcode::Select, {condition.id(), if_true.id(), if_false.id()})};
}

Value clamp(Value x, double low, double high) { return x.apply(Opcode::Max, low).apply(Opcode::Min, high); }

Value concat(const std::vector<Value>& pieces, int axis) {
  std::vector<NodeId> operands;
  for (const Value& piece : pieces) {
    if (piece.rank() != pieces[0].rank())
      fail(ErrorKind::InvalidModel, "the pieces have ranks {} and {}", pieces[0].rank(), piece.rank());
    expect_axis(piece, axis);
    if (piece.dims()[axis] != 0) operands.push_back(piece.id());
  }
  Graph& graph = pieces[0].graph();
  if (operands.empty()) return pieces[0];
  return {graph, operands.size() == 1 ? operands[0] : graph.add(Concat{axis}, operands)};
}

Value stack(std::vector<Value> pieces, int axis) {
  for (Value& piece : pieces) {
    if (piece.rank() < axis)
      fail(ErrorKind::InvalidModel, "cannot stack a piece of rank {} on axis {}", piece.rank(), axis);
    piece = piece.unsqueeze(axis);
  }
  return concat(pieces, axis);
}

Value zeros(Graph& graph, DType dtype, const Dims& dims) {
  return Value(graph, add_scalar(graph, dtype, 0)).expand(dims);
}

Value constant_of(Graph& graph, const Tensor& tensor) { return {graph, add_constant(graph, tensor)}; }

Value real_list(Graph& graph, const std::vector<float>& values) {
  Tensor list(DType::F32, {std::ssize(values)});
  std::ranges::copy(values, list.mutable_data<float>());
  return constant_of(graph, list);
}

// Every backend reports an index out of range, so `is_bad` looks up a table of one zero.
Value checked(Value x, Value is_bad, const char* complaint) {
  const std::vector<NodeId> operands = {x.scalar(0).reshape({1}).id(), is_bad.cast(DType::I32).id()};
  return x + Value(x.graph(), x.graph().add(Gather{0, complaint}, operands));
}

Value on_host(const std::vector<Value>& operands, TensorType type, decltype(HostFunction::compute) compute) {
  std::vector<NodeId> ids;
  for (const Value& operand : operands) ids.push_back(operand.id());
  Graph& graph = operands[0].graph();
  return {graph, graph.add(HostFunction{std::move(type), std::move(compute)}, ids)};
}

int64_t fixed(Graph& graph, const Dim& size, const std::string& subject) {
  return size.known() ? *size.known() : size_scalar(graph, size).constant(subject).integer(0);
}

Value iota(Graph& graph, const Dim& count) { return {graph, graph.add(Iota{count}, {})}; }
Value size_scalar(Graph& graph, const Dim& size) { return {graph, add_sizes(graph, DType::I64, {}, {size})}; }

Value real_size(Graph& graph, const Dim& size, DType dtype) { return size_scalar(graph, size).cast(dtype); }

std::vector<int> axes_between(int begin, int end) {
  std::vector<int> axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace nybble::onnx
