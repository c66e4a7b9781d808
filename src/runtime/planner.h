#pragma once

#include "backends/plan.h"
#include "runtime/partition.h"

namespace nybble {

// Where a tensor that crosses the edge of a section on a device is found, or has to be left.
struct Sides {
  bool host = false;
  bool device = false;
};

// Sizes a section's tensors, turns what it can into views, and lays the rest out in an arena. `sides` is
// asked about the section's inputs and outputs if its backend has an accelerator, and transfers follow.
Plan plan_section(const Graph& graph, const Section& section, DimEvaluator& sizes,
                  const std::function<Sides(NodeId)>& sides);

}  // namespace nybble
