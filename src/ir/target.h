#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "ir/graph.h"

namespace nybble {

// What the passes know of the backend that a graph is meant for.
struct Target {
  int64_t largest_tensor = std::numeric_limits<int64_t>::max();  // In bytes.
  // Whether it runs the node. Without this, all that follows from sizes alone is left to the host.
  std::function<bool(const Graph&, NodeId)> accepts;
};

}  // namespace nybble
