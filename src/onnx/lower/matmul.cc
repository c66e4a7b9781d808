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

// Few tokens gather their groups' weights. Many meet every group's, and keep the products that they chose.
void lower_grouped_matmul(Lowering& node) {
  Graph& graph = node.graph();
  require_same_type(node.float_input(0), node.input(1));
  const Value x = node.input_of_rank(0, 2).widened();
  const Value weights = node.input_of_rank(1, 3).widened();
  const Value given = node.input_of_rank(2, 2).cast(DType::I64);
  const Dim tokens = x.dims()[0], groups = weights.dims()[0];
  graph.require(Condition::Kind::Equal, given.dims()[0], tokens,
                "the numbers of tokens and of their choices");
  const Value chosen =
      checked(given, (given < 0).apply(Or, size_scalar(graph, groups).apply(LessOrEqual, given)),
              "a group's index is out of range");
  const MatMul op{.transposed_weights = node.flag("transB")};
  const std::optional<int64_t> choices = product(chosen.dims()).known();
  const Value y =
      choices && choices < groups.known()
          ? matrix_product(x.unsqueeze(1).unsqueeze(1), weights.gather(0, chosen), op).pick(2, 0)
          : matrix_product(x, weights, op)
                .flatten(2)
                .gather(0, chosen * size_scalar(graph, tokens) + iota(graph, tokens).unsqueeze(1));
  node.output((node.has(3) ? y + node.input_of_rank(3, 2).widened().gather(0, chosen) : y)
                  .cast(node.input(0).dtype()));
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
  if ((a.rank() != 2 && node.opset() < 29) || b.rank() != 2)
    fail(ErrorKind::InvalidModel, "the matrices have ranks {} and {}, not 2", a.rank(), b.rank());
  Value y = matrix_product(node.flag("transA") && a.rank() > 1 ? a.move_axis(a.rank() - 1, a.rank() - 2) : a,
                           b, {.transposed_weights = node.flag("transB")});
  const float alpha = node.real("alpha", 1);
  if (!is_float(y.dtype()) && (alpha != std::floor(alpha) || (c && beta != std::floor(beta))))
    fail(ErrorKind::Unsupported, "alpha and beta must be whole numbers in a product of integers");
  if (alpha != 1) y = y * alpha;
  if (!c || beta == 0) return y;
  return y + Value(y.graph(), align_to(y.graph(), (beta == 1 ? *c : *c * beta).id(), y.dims()));
}

void add_matmul_lowerings(Lowerings& table) {
  table["Gemm"] = lower_gemm;
  table["GroupedMatMul"] = lower_grouped_matmul;
  table["com.microsoft.MatMulInteger16"] = [](Lowering& node) {
    const bool has_sign = is_signed(node.input(0).dtype()) || is_signed(node.input(1).dtype());
    const DType dtype = has_sign ? DType::I32 : DType::U32;
    node.output(matrix_product(node.input(0).cast(dtype), node.input(1).cast(dtype)));
  };
  table["MatMul"] = [](Lowering& node) {
    require_same_type(node.input(0), node.input(1));
    node.output(matrix_product(node.input(0).widened(), node.input(1).widened()).cast(node.input(0).dtype()));
  };
}

}  // namespace nybble::onnx
