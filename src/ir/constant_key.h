#pragma once

#include "ir/graph.h"

namespace nybble {

// Names a constant's value, in whatever graph or process it is computed. It seldom has to compute it.
Key key_of(const Graph& graph, NodeId constant);

}  // namespace nybble
