#include "runtime/routines.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/cancel.h"
#include "base/error.h"
#include "device/tensors.h"

namespace nybble {
namespace {

// Smaller operands may hold sizes, which a body reads on the host.
constexpr int64_t kWorthUploadingOnce = 4096;

Tensors call(const Routine& routine, size_t body, const Tensors& operands, const BodyRunner& runner,
             std::span<const Tensor> destinations = {}) {
  Tensors inputs;
  inputs.reserve(routine.bodies[body].slots.size());
  for (int slot : routine.bodies[body].slots) inputs.push_back(operands[slot]);
  return runner.run(body, inputs, destinations);
}

// On a device it is copied, since a binding must be aligned, and one that stays the same is recorded once.
void take_slice(const Tensor& whole, int64_t index, Tensor& slice, Queue& queue) {
  const int64_t bytes = whole.byte_size() / whole.shape()[0];
  const Address address = address_of(whole) + index * bytes;
  Shape shape(whole.shape().begin() + 1, whole.shape().end());
  if (!whole.buffer()) {
    slice = tensor_at(address, whole.dtype(), std::move(shape));
    return;
  }
  if (index == 0) slice = allocate_tensor(device_of(whole), whole.dtype(), std::move(shape));
  queue.copy(address_of(slice), address, bytes);
}

// Grows by one piece for each step.
class Stack {
 public:
  Stack(const TensorType& piece, int64_t expected_count) : dtype_(piece.dtype), room_(expected_count) {
    for (const Dim& size : piece.dims) shape_.push_back(size.known().value_or(0));
  }

  void push(const Tensor& piece, const BodyRunner& runner) {
    if (count_ == 0) shape_ = piece.shape();
    if (piece.shape() != shape_) {
      fail(ErrorKind::InvalidArgument, "the loop stacks an output whose shape changes from {} to {}",
           to_string(shape_), to_string(piece.shape()));
    }
    const int64_t bytes = piece.byte_size();
    if (count_ == 0 || count_ == room_) {
      room_ = std::max(room_, 2 * count_);
      const Tensor larger = allocate_tensor(runner.device, DType::U8, {checked_multiply(room_, bytes)});
      runner.queue.copy(address_of(larger), address_of(bytes_), count_ * bytes);
      bytes_ = larger;
    }
    runner.queue.copy(address_of(bytes_) + count_++ * bytes, address_of(piece), bytes);
  }

  Tensor whole(const Device* device) const {
    Shape shape = shape_;
    shape.insert(shape.begin(), count_);
    if (count_ == 0) return allocate_tensor(device, dtype_, shape);
    if (device != nullptr) return {dtype_, shape, bytes_.buffer(), 0};
    return {dtype_, shape, bytes_.data(), std::make_shared<Tensor>(bytes_)};
  }

 private:
  DType dtype_;
  Shape shape_;
  int64_t room_;
  int64_t count_ = 0;
  Tensor bytes_;
};

Tensors run_loop(const Routine& routine, Tensors operands, const BodyRunner& runner) {
  const int64_t limit = operands[0].integer(0);
  for (size_t slot = 0; runner.device != nullptr && slot < operands.size(); ++slot) {
    if (!operands[slot].buffer() && operands[slot].byte_size() > kWorthUploadingOnce)
      operands[slot] = copied_to(runner.device, operands[slot], runner.queue);
  }
  Tensors frame = operands;
  frame[0] = Tensor(DType::I64, {});
  const std::span carried = std::span(frame).subspan(1, routine.carried);
  const Graph& graph = routine.bodies[0].graph;
  std::vector<Stack> stacks;
  for (const GraphOutput& output : std::span(graph.outputs()).subspan(routine.carried))
    stacks.emplace_back(graph[output.node].type, routine.stops_early ? 16 : limit);

  int64_t step = 0;
  for (Tensors condition; step < limit && (!routine.stops_early || carried[0].integer(0) != 0); ++step) {
    throw_if_cancelled();
    frame[0].set_integer(0, step);
    for (int slot = 1 + routine.carried; slot <= routine.carried + routine.scanned; ++slot)
      take_slice(operands[slot], step, frame[slot], runner.queue);
    if (routine.stops_early && runner.device != nullptr)
      condition = {Tensor(DType::Bool, carried[0].shape())};
    Tensors outputs = call(routine, 0, frame, runner, condition);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(outputs[routine.carried + i], runner);
    std::move(outputs.begin(), outputs.begin() + routine.carried, carried.begin());
  }
  Tensors results;
  for (const Tensor& value : carried) {
    const bool is_own = step > 0 && device_of(value) == runner.device;
    results.push_back(is_own ? value : copied_to(runner.device, value, runner.queue));
  }
  for (const Stack& stack : stacks) results.push_back(stack.whole(runner.device));
  return results;
}

}  // namespace

bool decides(const Routine& routine, size_t slot) { return slot == 0 || (slot == 1 && routine.stops_early); }

Tensors run_routine(const Routine& routine, Tensors operands, const BodyRunner& runner) {
  if (routine.kind == Routine::Kind::Loop) return run_loop(routine, std::move(operands), runner);
  return call(routine, operands[0].integer(0) != 0 ? 1 : 0, operands, runner);
}

Tensor sizes_of(const Tensors& results) {
  Shape sizes;
  for (const Tensor& result : results) std::ranges::copy(result.shape(), std::back_inserter(sizes));
  return Tensor::of_integers(DType::I64, {std::ssize(sizes)}, sizes);
}

}  // namespace nybble
