#pragma once

#include "ir/graph.h"

namespace nybble {

// The type of `op` on `operands`. Throws on a mismatch; records what only concrete sizes can settle.
TensorType infer_type(Graph& graph, const Op& op, std::span<const NodeId> operands);

}  // namespace nybble
