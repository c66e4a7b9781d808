#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

void output_negative_log_likelihood(Lowering& node, Value log_odds) {
  const Value labels = node.input(1, 1).cast(DType::I64).unsqueeze(1);
  const bool ignores = node.attribute("ignore_index") != nullptr;
  const Value ignored = ignores ? labels.apply(Equal, size_scalar(node.graph(), node.integer("ignore_index")))
                                : zeros(node.graph(), DType::Bool, labels.dims());
  const Value counted = select(ignored, labels.scalar(0), labels);
  // Gather would count these from the end.
  const Value wraps =
      (counted < 0)
          .apply(And, size_scalar(node.graph(), log_odds.dims()[1] * -1).apply(LessOrEqual, counted));
  const Value classes = checked(counted, wraps, "a label is negative");
  const Value zero = log_odds.scalar(0);
  const Value weights = select(
      ignored, zero, node.has(2) ? node.input_of_rank(2, 1).widened().gather(0, classes) : zero.scalar(1));
  Value loss = (select(ignored, zero, gather_elements(log_odds, classes, 1).apply(Neg)) * weights).pick(1, 0);

  auto total = [](Value x) { return x.reduce(Reduction::Sum, axes_between(0, x.rank())).reshape({}); };
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "sum") {
    loss = total(loss);
  } else if (reduction == "mean") {
    loss = total(loss) / total(weights);
  }
  node.output(loss.cast(node.input(0).dtype()));
}

}  // namespace

void add_loss_lowerings(Lowerings& table) {
  table["NegativeLogLikelihoodLoss"] = [](Lowering& node) {
    output_negative_log_likelihood(node, node.float_input(0, 2).widened());
  };
  table["SoftmaxCrossEntropyLoss"] = [](Lowering& node) {
    const Value log_odds = softmax(node.float_input(0, 2).widened(), 1, true);
    output_negative_log_likelihood(node, log_odds);
    node.output(1, log_odds.cast(node.input(0).dtype()));
  };
}

}  // namespace nybble::onnx
