// Stands in for NVIDIA's header.
#pragma once

#include "threads.h"

namespace cooperative_groups {

struct Grid {
  static void sync() { emulation::grid_barrier(); }
};
inline Grid this_grid() { return {}; }

}  // namespace cooperative_groups
