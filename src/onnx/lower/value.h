// A node with its graph, so that lowerings read as formulas.
#pragma once

#include "ir/builder.h"

namespace nybble::onnx {

class Value {
 public:
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  NodeId id() const { return id_; }
  Graph& graph() const { return *graph_; }
  DType dtype() const { return graph_->dtype(id_); }
  const Dims& dims() const { return graph_->dims(id_); }
  int rank() const { return graph_->rank(id_); }
  bool is_constant() const { return graph_->is_constant(id_); }

  // For a value that decides the graph's form. If it follows from the shapes of graph inputs, or from
  // short ones, throws NeedsInput, so that the model is compiled for each. `subject` is for errors.
  Tensor constant(const std::string& subject) const;

  Value scalar(double value) const;  // Of this one's type.
  Value apply(Opcode opcode) const;
  Value apply(Opcode opcode, Value other) const;
  Value apply(Opcode opcode, double other) const;
  Value cast(DType dtype) const;  // To a 16-bit float, it need not round: see ir/narrowing.h.
  // 16-bit floats as float32: products, pools and norms have no narrower kernels.
  Value widened() const;

  Value reshape(Dims dims) const;
  Value flatten(int axis) const;  // To rank 2, with `axis` starting the second.
  Value unsqueeze(int axis) const;
  Value pick(int axis, const Dim& index) const;  // Drops the axis.
  Value reversed(int axis) const;
  Value along_axis(int axis, int rank) const;
  Value transpose(const std::vector<int>& permutation) const;
  Value move_axis(int from, int to) const;
  Value slice(int axis, const Dim& start, const Dim& size, const Dim& step = 1) const;
  Value expand(const Dims& dims) const;
  Value gather(int axis, Value indices) const;
  Value reduce(Reduction reduction, std::vector<int> axes) const;
  Value pad(int axis, const Dim& before, const Dim& after, Value fill) const;

 private:
  Value with(NodeId id) const { return {*graph_, id}; }

  Graph* graph_;
  NodeId id_;
};

template <class T>
Value operator+(Value a, T b) {
  return a.apply(Opcode::Add, b);
}
template <class T>
Value operator-(Value a, T b) {
  return a.apply(Opcode::Sub, b);
}
template <class T>
Value operator*(Value a, T b) {
  return a.apply(Opcode::Mul, b);
}
template <class T>
Value operator/(Value a, T b) {
  return a.apply(Opcode::Div, b);
}
template <class T>
Value operator<(Value a, T b) {
  return a.apply(Opcode::Less, b);
}

Value select(Value condition, Value if_true, Value if_false);
Value clamp(Value x, double low, double high);
Value concat(const std::vector<Value>& pieces, int axis);
Value stack(std::vector<Value> pieces, int axis);
Value zeros(Graph& graph, DType dtype, const Dims& dims);
Value constant_of(Graph& graph, const Tensor& tensor);
Value real_list(Graph& graph, const std::vector<float>& values);
// The integers `x`, unless any of `is_bad` is true. Then the run fails with `complaint`.
Value checked(Value x, Value is_bad, const char* complaint);
// Unless all operands are constants or follow from sizes, a device cannot run it.
Value on_host(const std::vector<Value>& operands, TensorType type, decltype(HostFunction::compute) compute);
int64_t fixed(Graph& graph, const Dim& size, const std::string& subject);  // As Value::constant.
Value iota(Graph& graph, const Dim& count);
Value size_scalar(Graph& graph, const Dim& size);  // int64.
Value real_size(Graph& graph, const Dim& size, DType dtype = DType::F64);
std::vector<int> axes_between(int begin, int end);

}  // namespace nybble::onnx
