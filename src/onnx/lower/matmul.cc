#include <cmath>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

void require_same_type(Value a, Value b) {
  if (a.dtype() != b.dtype())
    fail(ErrorKind::InvalidModel, "operands of type {} and {} do not match", name_of(a.dtype()),
         name_of(b.dtype()));
  if (bits_of(a.dtype()) <= 8)
    fail(ErrorKind::InvalidModel, "a matrix product does not take {}", name_of(a.dtype()));
}

void lower_gemm(Lowering& node) {
  require_same_type(node.input(0), node.input(1));
  const auto c = node.has(2) ? std::optional(node.input(2).widened()) : std::nullopt;
  const Value y =
      general_matrix_product(node, node.input(0).widened(), node.input(1).widened(), c, node.real("beta", 1));
  node.output(y.cast(node.input(0).dtype()));
}

}  // namespace

Value matrix_product(Value a, Value b, MatMul op, NodeId zero_points) {
  Graph& graph = a.graph();
  if (a.rank() == 0 || b.rank() == 0) fail(ErrorKind::InvalidModel, "a matrix product does not take scalars");
  const bool row_vector = a.rank() == 1;
  const bool column_vector = b.rank() == 1;
  if (row_vector) a = a.along_axis(1, 2);
  if (column_vector) b = b.along_axis(0, 2);
  std::vector<NodeId> operands = {a.id(), b.id()};
  if (b.rank() > 2) {
    const Dims batch =
        broadcast_dims(graph, {a.dims().begin(), a.dims().end() - 2}, {b.dims().begin(), b.dims().end() - 2});
    for (NodeId& operand : operands) {
      Dims dims = batch;
      dims.insert(dims.end(), graph.dims(operand).end() - 2, graph.dims(operand).end());
      operand = align_to(graph, operand, dims);
    }
  }
  operands.resize(kGemmOperandCount, kAbsent);
  operands[kGemmZeroPoints] = zero_points;
  const Value y(graph, graph.add(op, operands));
  Dims dims = y.dims();
  if (row_vector) dims.erase(dims.end() - 2);
  if (column_vector) dims.pop_back();
  return y.reshape(dims);
}

Value general_matrix_product(const Lowering& node, Value a, Value b, std::optional<Value> c, float beta) {
  if (a.rank() != 2 || b.rank() != 2)
    fail(ErrorKind::InvalidModel, "the matrices have ranks {} and {}, not 2", a.rank(), b.rank());
  Value y = matrix_product(node.flag("transA") ? a.transpose({1, 0}) : a, b,
                           {.transposed_weights = node.flag("transB")});
  const float alpha = node.real("alpha", 1);
  if (!is_float(y.dtype()) && (alpha != std::floor(alpha) || (c && beta != std::floor(beta))))
    fail(ErrorKind::Unsupported, "alpha and beta must be whole numbers in a product of integers");
  if (alpha != 1) y = y * alpha;
  if (!c || beta == 0) return y;
  return y + Value(y.graph(), align_to(y.graph(), (beta == 1 ? *c : *c * beta).id(), y.dims()));
}

void add_matmul_lowerings(Lowerings& table) {
  table["Gemm"] = lower_gemm;
  table["MatMul"] = [](Lowering& node) {
    require_same_type(node.input(0), node.input(1));
    node.output(matrix_product(node.input(0).widened(), node.input(1).widened()).cast(node.input(0).dtype()));
  };
}

}  // namespace nybble::onnx
