// Follows arithmetic on shapes symbolically, so that it costs nothing when the model runs.
#pragma once

#include "ir/graph.h"

namespace nybble {

// `node`, which is of the shape stage, as a list of sizes, if it is simple enough.
std::optional<ShapeValue> fold_to_sizes(Graph& graph, const Node& node);

// The elements of an integer tensor of known size.
Dims elements_as_dims(Graph& graph, NodeId id);

}  // namespace nybble
