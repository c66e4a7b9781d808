#pragma once

#include "ir/graph.h"

namespace nybble {

// Fuses and simplifies an imported graph, leaving only the operators that backends implement.
void optimize(Graph& graph);

}  // namespace nybble
