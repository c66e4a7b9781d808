#include "backends/reference/evaluate.h"

#include <numeric>

#include "backends/reference/kernels.h"
#include "base/cancel.h"
#include "base/error.h"

namespace nybble {

void reference::compute(const Op& op, Operands operands, Tensor& output) {
  throw_if_cancelled();
  std::visit(
      [&]<class T>(const T& alternative) {
        if constexpr (requires { static_cast<void (*)(const T&, Operands, Tensor&)>(compute); }) {
          compute(alternative, operands, output);
        } else {
          fail(ErrorKind::Internal, "{} has no kernel", T::kName);
        }
      },
      op);
}

void reference::compute(const HostFunction& op, Operands operands, Tensor& output) {
  std::vector<Tensor> tensors;
  for (const Operand& operand : operands)
    tensors.emplace_back(operand.dtype, operand.shape, operand.data, nullptr);
  op.compute(tensors, output);
}

Tensor evaluate_node(const Node& node, std::span<const Tensor> operands, DimEvaluator& sizes) {
  if (const auto* constant = node.as<Constant>()) return constant->load();
  const Shape shape = sizes(node.type.dims);
  if (node.as<Reshape>()) return operands[0].reshaped(shape);
  if (const auto* value = node.as<ShapeValue>())
    return Tensor::of_integers(node.type.dtype, shape, sizes(value->values));

  Tensor output(node.type.dtype, shape);
  if (output.size() == 0) return output;
  if (node.as<Iota>()) {
    std::iota(output.mutable_data<int64_t>(), output.mutable_data<int64_t>() + output.size(), 0);
    return output;
  }
  std::vector<reference::Operand> views;
  for (const Tensor& operand : operands) {
    Strided layout = Strided::dense(operand.shape());
    if (const auto* copy = node.as<Copy>()) layout = layout.viewed(*copy, sizes);
    views.push_back({layout, operand.dtype(), operand.data(), node.operands[views.size()] != kAbsent});
  }
  reference::compute(node.op, views, output);
  return output;
}

}  // namespace nybble
