// What a branch or a loop does, whatever runs its bodies.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/device.h"
#include "ir/routine.h"

namespace nybble {

using Tensors = std::vector<Tensor>;

// Where bodies run and leave their results.
struct BodyRunner {
  const Device* device;  // Null for the host.
  Queue& queue;
  // From a body's number and inputs to finished outputs that own their memory, or are among `destinations`.
  std::function<Tensors(size_t body, const Tensors& inputs, std::span<const Tensor> destinations)> run;
};

// Whether the host reads this operand to take a decision.
bool decides(const Routine& routine, size_t slot);
// The results own their memory, and are complete when the runner's queue has finished.
Tensors run_routine(const Routine& routine, Tensors operands, const BodyRunner& runner);
// The value of a Control node: the sizes of its results, end to end.
Tensor sizes_of(const Tensors& results);

}  // namespace nybble
