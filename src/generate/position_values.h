// Keeps a decoder's position out of its recorded commands, so that one recording serves every step.
#pragma once

#include <vector>

#include "runtime/host_values.h"

namespace nybble {

// A node that runs on a backend with sizes that follow the position, or kAbsent.
NodeId shaped_by_position(const Graph& graph);

// The small tensors that follow from the position alone, such as masks and rotary angles.
class PositionValues {
 public:
  // Replaces each with a new last input of `graph`, in which no node may be shaped by the position.
  explicit PositionValues(Graph& graph);

  // Computes those inputs from the first ones, and hides the position from the graph.
  void fill(std::vector<Tensor>& inputs) const;

 private:
  Graph graph_;  // Its outputs are the values.
  TensorsByNode constants_;
  std::vector<Condition> conditions_;
};

}  // namespace nybble
