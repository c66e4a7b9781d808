// The once-a-shape work on the host: sizes, and the tensors that depend only on them.
#pragma once

#include <span>
#include <unordered_map>

#include "base/error.h"
#include "ir/graph.h"

namespace nybble {

// Thrown for inputs that break a guess of Graph's `assume_no_broadcast`.
class BrokenAssumption : public Error {
 public:
  using Error::Error;
};

using TensorsByNode = std::unordered_map<NodeId, Tensor>;

// Copies of the constants that HostValues will need, so that runs never read the model file.
TensorsByNode collect_host_constants(const Graph& graph);

class HostValues {
 public:
  // `given` holds the inputs, and the computed tensors that sizes are read from.
  HostValues(const Graph& graph, const TensorsByNode& constants, TensorsByNode given);
  HostValues(const HostValues&) = delete;
  HostValues& operator=(const HostValues&) = delete;

  DimEvaluator& sizes() { return sizes_; }
  Tensor tensor(NodeId id);
  // Throws, naming the node, unless it holds.
  void check(const Condition& condition);

 private:
  int64_t value_of(const Symbol& symbol);
  const Graph& graph_;
  const TensorsByNode& constants_;
  TensorsByNode tensors_;
  DimEvaluator sizes_;
};

}  // namespace nybble
