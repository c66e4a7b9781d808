#include "runtime/routines.h"

#include <algorithm>
#include <bit>

#include "base/cancel.h"
#include "base/error.h"
#include "ir/routine.h"

namespace nybble {
namespace {

Tensors call(const Routine& routine, size_t body, const Tensors& operands, const BodyRunner& run_body) {
  Tensors inputs;
  for (int slot : routine.bodies[body].slots) inputs.push_back(operands[slot]);
  return run_body(body, inputs);
}

Tensor slice_of(const Tensor& whole, int64_t index) {
  return {whole.dtype(),
          {whole.shape().begin() + 1, whole.shape().end()},
          whole.data() + index * (whole.byte_size() / whole.shape()[0]),
          nullptr};
}

// Grows by one piece for each step.
class Stack {
 public:
  explicit Stack(const TensorType& piece) : dtype_(piece.dtype) {
    for (const Dim& size : piece.dims) shape_.push_back(size.known().value_or(0));
  }

  void push(const Tensor& piece) {
    if (count_++ == 0) shape_ = piece.shape();
    if (piece.shape() != shape_) {
      fail(ErrorKind::InvalidArgument, "the loop stacks an output whose shape changes from {} to {}",
           to_string(shape_), to_string(piece.shape()));
    }
    bytes_->insert(bytes_->end(), piece.data(), piece.data() + piece.byte_size());
  }

  Tensor whole() const {
    Shape shape = shape_;
    shape.insert(shape.begin(), count_);
    return {dtype_, shape, bytes_->data(), bytes_};
  }

 private:
  DType dtype_;
  Shape shape_;
  int64_t count_ = 0;
  std::shared_ptr<std::vector<std::byte>> bytes_ = std::make_shared<std::vector<std::byte>>();
};

Tensors run_loop(const Routine& routine, const Tensors& operands, const BodyRunner& run_body) {
  Tensors frame = operands;
  frame[0] = Tensor(DType::I64, {});
  const std::span carried = std::span(frame).subspan(1, routine.carried);
  for (Tensor& value : carried) value = value.clone();  // They are the results if no step runs.
  const Graph& graph = routine.bodies[0].graph;
  std::vector<Stack> stacks;
  for (const GraphOutput& output : std::span(graph.outputs()).subspan(routine.carried))
    stacks.emplace_back(graph[output.node].type);

  for (int64_t step = 0, limit = operands[0].integer(0); step < limit; ++step) {
    throw_if_cancelled();
    if (routine.stops_early && carried[0].integer(0) == 0) break;
    frame[0].set_integer(0, step);
    for (int slot = 1 + routine.carried; slot <= routine.carried + routine.scanned; ++slot)
      frame[slot] = slice_of(operands[slot], step);
    Tensors outputs = call(routine, 0, frame, run_body);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(outputs[routine.carried + i]);
    std::move(outputs.begin(), outputs.begin() + routine.carried, carried.begin());
  }
  Tensors results(carried.begin(), carried.end());
  for (const Stack& stack : stacks) results.push_back(stack.whole());
  return results;
}

struct Outcome {
  Tensors results;
  std::vector<int64_t> value;
};

}  // namespace

Tensor run_control(const Control& op, const Tensors& operands, const BodyRunner& run_body) {
  const Routine& routine = *op.routine;
  const auto outcome = std::make_shared<Outcome>();
  outcome->results = routine.kind == Routine::Kind::Loop
                         ? run_loop(routine, operands, run_body)
                         : call(routine, operands[0].integer(0) != 0 ? 1 : 0, operands, run_body);
  outcome->value = {std::bit_cast<intptr_t>(outcome->results.data())};
  for (const Tensor& result : outcome->results)
    std::ranges::copy(result.shape(), std::back_inserter(outcome->value));
  return {DType::I64, {op.length}, outcome->value.data(), outcome};
}

const Tensor& result_of(const Tensor& control_value, const ControlResult& op) {
  return std::bit_cast<const Tensor*>(static_cast<intptr_t>(control_value.integer(0)))[op.index];
}

}  // namespace nybble
