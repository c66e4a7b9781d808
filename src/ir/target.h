#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "ir/graph.h"

namespace nybble {

// What the passes know of the backend that a graph is meant for.
struct Target {
  int64_t largest_tensor = std::numeric_limits<int64_t>::max();  // In bytes.
  // Whether it runs the node. Without this, it is taken to run only what every backend does.
  std::function<bool(const Graph&, NodeId)> accepts;
  // The type to which it rounds the float operands of a product or of attention. It can store any tensor so.
  std::function<DType(const Graph&, NodeId)> operand_type;
  bool has_recurrence = false;
  // Whether float32 products read 16-bit weights at no loss of accuracy.
  bool widens_weights = false;
  // Whether a product with small weights is as fast if they are not constant.
  bool varies_weights_freely = false;
  // See ConvChain.
  bool chains_floats = false, chains_integers = false, chains_pools = false, chains_gates = false;
  bool reads_planes = false;  // See Conv.
};

}  // namespace nybble
