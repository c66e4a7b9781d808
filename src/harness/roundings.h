#pragma once

#include <span>

#include "ir/graph.h"

namespace nybble::harness {

// How often a node quantizes on the way to its result. At a tie, each time may fall either way.
int roundings_in(const Node& node);

// A mean of n levels that is quantized again with the same scale lies on a tie once in n times.
struct MeanTies {
  double share = 0;  // Of the result's elements.
  double step = 0;   // By which each may be off.
};
// All zeros unless the last of `nodes` is such a mean among them, perhaps rearranged or dequantized.
MeanTies mean_ties_of(const Graph& graph, std::span<const NodeId> nodes);

}  // namespace nybble::harness
