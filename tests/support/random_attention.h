#pragma once

#include <functional>

#include "ir/attention.h"
#include "support/backend_check.h"

namespace nybble {

// An Attention node with any mix of attributes and operands, and sometimes keys and values that are not
// finite. `input` adds a graph input that will hold the tensor.
NodeId add_random_attention(Graph& graph, Random& random, const std::function<NodeId(const Tensor&)>& input,
                            DType dtype = DType::F32);

}  // namespace nybble
