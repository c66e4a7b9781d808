#pragma once

#include "ir/graph.h"

namespace nybble {

// Adds simpler nodes that compute the same as a composite, and returns the last of them.
// Returns kAbsent for a node that has no simpler form.
NodeId decompose(Graph& graph, NodeId id);

bool uses_dynamic_levels(const Node& node);

}  // namespace nybble
