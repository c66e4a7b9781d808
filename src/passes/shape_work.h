#pragma once

#include "ir/target.h"

namespace nybble {

// What follows from sizes alone is computed on the host, slowly, and kept for each shape. That suits
// positions, but not a mask that is as large as the square of a length, so such work joins the run.
void move_large_shape_work_to_run(Graph& graph, const Target& target);

}  // namespace nybble
