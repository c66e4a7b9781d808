// Branches are chosen and loops unrolled on import. Where that takes an input's shape or a flag, the
// model is compiled for each.
#include <algorithm>
#include <utility>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxIterations = 10000;

Value tensor_of(const Lowering& node, const Binding& binding) {
  if (binding.tensor == kAbsent)
    fail(ErrorKind::InvalidModel, "the body gives something other than a tensor");
  return {node.graph(), binding.tensor};
}

bool is_true(Value condition) {
  const Tensor value = condition.constant("the condition");
  if (value.size() != 1) fail(ErrorKind::InvalidModel, "the condition has {} values", value.size());
  return value.integer(0) != 0;
}

// The values that a loop carries from step to step, and those that it collects.
class Iteration {
 public:
  Iteration(Lowering& node, size_t first_input, size_t carried_count) : node_(node) {
    for (size_t i = 0; i < carried_count; ++i) carried.push_back(node.binding(first_input + i));
  }

  void take(std::span<const Binding> results) {
    if (++steps_ > kMaxIterations)
      fail(ErrorKind::Unsupported, "the loop runs more than {} times", kMaxIterations);
    if (results.size() < std::max(carried.size(), node_.output_count()))
      fail(ErrorKind::InvalidModel, "the body has too few outputs");
    std::copy_n(results.begin(), carried.size(), carried.begin());
    collected_.resize(results.size() - carried.size());
    for (size_t i = 0; i < collected_.size(); ++i)
      collected_[i].push_back(tensor_of(node_, results[carried.size() + i]));
  }

  void finish(const Shape& axes = {}, const Shape& directions = {}) {
    if (steps_ == 0 && node_.output_count() > carried.size())
      fail(ErrorKind::Unsupported, "the loop collects outputs but runs no step");
    for (size_t i = 0; i < carried.size(); ++i) node_.bind(i, carried[i]);
    for (size_t i = 0; i < collected_.size(); ++i) {
      const int axis = checked_axis(i < axes.size() ? axes[i] : 0, collected_[i][0].rank() + 1);
      const Value stacked = stack(collected_[i], axis);
      node_.output(carried.size() + i,
                   i < directions.size() && directions[i] != 0 ? stacked.reversed(axis) : stacked);
    }
  }

  std::vector<Binding> carried;

 private:
  Lowering& node_;
  std::vector<std::vector<Value>> collected_;
  int64_t steps_ = 0;
};

void lower_if(Lowering& node) {
  const std::vector<Binding> results = node.call(is_true(node.input(0)) ? "then_branch" : "else_branch", {});
  for (size_t i = 0; i < results.size(); ++i) node.bind(i, results[i]);
}

void lower_loop(Lowering& node) {
  Graph& graph = node.graph();
  const int64_t limit = node.has(0) ? node.constant_integer(0) : INT64_MAX;
  Value condition = node.has(1) ? node.input(1) : Value(graph, add_scalar(graph, DType::Bool, 1));
  Iteration loop(node, 2, std::max<size_t>(node.input_count(), 2) - 2);
  for (int64_t step = 0; step < limit && (!node.has(1) || is_true(condition)); ++step) {
    std::vector<Binding> arguments = {{size_scalar(graph, step).id()}, {condition.id()}};
    arguments.insert(arguments.end(), loop.carried.begin(), loop.carried.end());
    const std::vector<Binding> results = node.call("body", arguments);
    condition = tensor_of(node, results.empty() ? Binding{} : results[0]);
    loop.take(std::span(results).subspan(1));
  }
  loop.finish();
}

void lower_scan(Lowering& node) {
  if (node.opset() < 9) fail(ErrorKind::Unsupported, "the batched form of opset 8 is not supported");
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || std::cmp_greater(count, node.input_count()))
    fail(ErrorKind::InvalidModel, "num_scan_inputs is {}", count);
  Iteration loop(node, 0, node.input_count() - count);
  Shape axes = node.integers("scan_input_axes");
  Shape directions = node.integers("scan_input_directions");
  axes.resize(count);
  directions.resize(count);
  std::vector<Value> scanned;
  for (int64_t i = 0; i < count; ++i) {
    const Value x = node.input(loop.carried.size() + i);
    scanned.push_back(x.move_axis(checked_axis(axes[i], x.rank()), 0));
    node.graph().require(Condition::Kind::Equal, scanned[0].dims()[0], scanned[i].dims()[0],
                         "the lengths of the scanned inputs");
  }
  const int64_t length = fixed(node.graph(), scanned[0].dims()[0], "the number of steps");
  for (int64_t step = 0; step < length; ++step) {
    std::vector<Binding> arguments = loop.carried;
    for (int64_t i = 0; i < count; ++i)
      arguments.push_back({scanned[i].pick(0, directions[i] != 0 ? length - 1 - step : step).id()});
    loop.take(node.call("body", arguments));
  }
  loop.finish(node.integers("scan_output_axes"), node.integers("scan_output_directions"));
}

}  // namespace

void add_control_lowerings(Lowerings& table) {
  table["If"] = lower_if;
  table["Loop"] = lower_loop;
  table["Scan"] = lower_scan;
}

}  // namespace nybble::onnx
