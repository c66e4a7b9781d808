#pragma once

#include "ort_plugin/source_graph.h"

namespace nybble::ort_plugin {

// The nodes that nybble takes, in as few groups as can each become one node without making a cycle.
// The reasons for leaving the others go into `graph.refusals`.
std::vector<std::vector<size_t>> group_nodes(SourceGraph& graph);

}  // namespace nybble::ort_plugin
