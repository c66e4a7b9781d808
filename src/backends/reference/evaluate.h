#pragma once

#include "ir/graph.h"

namespace nybble {

// The NodeEvaluator that folds constants and shape arithmetic.
Tensor evaluate_node(const Node& node, std::span<const Tensor> operands, DimEvaluator& sizes);

}  // namespace nybble
