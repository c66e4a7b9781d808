// What a branch or a loop does, whatever runs its bodies.
#pragma once

#include <functional>
#include <vector>

#include "ir/ops.h"

namespace nybble {

using Tensors = std::vector<Tensor>;
// From a body's number and inputs to outputs that own their memory.
using BodyRunner = std::function<Tensors(size_t body, const Tensors& inputs)>;

// A Control node's value, which owns the results. Its first element says where they are, so a copy of its
// bytes serves as well while it lives; their sizes follow.
Tensor run_control(const Control& op, const Tensors& operands, const BodyRunner& run_body);
const Tensor& result_of(const Tensor& control_value, const ControlResult& op);

}  // namespace nybble
