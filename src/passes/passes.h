#pragma once

#include "ir/target.h"

namespace nybble {

// Fuses and simplifies an imported graph, leaving only the operators that backends implement.
void optimize(Graph& graph, const Target& target = {});

}  // namespace nybble
