#include "onnx/lower/value.h"

#include <numeric>

#include "base/error.h"

namespace nybble::onnx {

Value Value::scalar(double value) const { return with(add_scalar(*graph_, dtype(), value)); }
Value Value::apply(Opcode opcode) const { return with(nybble::apply(*graph_, opcode, {id_})); }
Value Value::apply(Opcode opcode, Value other) const {
  return with(nybble::apply(*graph_, opcode, {id_, other.id_}));
}
Value Value::apply(Opcode opcode, double other) const { return apply(opcode, scalar(other)); }
Value Value::cast(DType dtype) const { return with(nybble::cast(*graph_, id_, dtype)); }
Value Value::widened() const {
  return dtype() == DType::F16 || dtype() == DType::BF16 ? cast(DType::F32) : *this;
}

Value Value::reshape(Dims dims) const { return with(nybble::reshape(*graph_, id_, std::move(dims))); }

Value Value::flatten(int axis) const {
  const std::span<const Dim> all = dims();
  return reshape({product(all.first(axis)), product(all.subspan(axis))});
}

Value Value::along_axis(int axis, int rank) const {
  return with(nybble::along_axis(*graph_, id_, axis, rank));
}
Value Value::transpose(const std::vector<int>& permutation) const {
  return with(nybble::transpose(*graph_, id_, permutation));
}
Value Value::move_axis(int from, int to) const { return with(nybble::move_axis(*graph_, id_, from, to)); }

Value Value::slice(int axis, const Dim& start, const Dim& size, const Dim& step) const {
  return with(nybble::slice(*graph_, id_, axis, start, size, step));
}

Value Value::expand(const Dims& dims) const { return with(nybble::expand(*graph_, id_, dims)); }
Value Value::gather(int axis, Value indices) const {
  return with(graph_->add(Gather{axis}, {id_, indices.id_}));
}
Value Value::reduce(Reduction reduction, std::vector<int> axes) const {
  return with(nybble::reduce(*graph_, reduction, id_, std::move(axes)));
}

Value Value::pad(int axis, const Dim& before, const Dim& after, Value fill) const {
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
    if (piece.dims()[axis] != 0) operands.push_back(piece.id());
  }
  Graph& graph = pieces[0].graph();
  if (operands.empty()) return pieces[0];
  return {graph, operands.size() == 1 ? operands[0] : graph.add(Concat{axis}, operands)};
}

Value iota(Graph& graph, const Dim& count) { return {graph, graph.add(Iota{count}, {})}; }
Value size_scalar(Graph& graph, const Dim& size) { return {graph, add_sizes(graph, DType::I64, {}, {size})}; }

std::vector<int> axes_between(int begin, int end) {
  std::vector<int> axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace nybble::onnx
