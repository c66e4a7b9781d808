#pragma once

#include "backends/plan.h"
#include "runtime/partition.h"

namespace nybble {

// Sizes a section's tensors, turns what it can into views, and lays the rest out in an arena.
Plan plan_section(const Graph& graph, const Section& section, DimEvaluator& sizes);

}  // namespace nybble
