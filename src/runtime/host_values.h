// The once-a-shape work on the host: sizes, and the tensors that depend only on them.
#pragma once

#include <span>
#include <unordered_map>

#include "base/error.h"
#include "ir/graph.h"

namespace nybble {

// Thrown for inputs that prove one of the graph's guesses wrong.
class BrokenAssumption : public Error {
 public:
  BrokenAssumption(int64_t number, const std::string& message)
      : Error(ErrorKind::InvalidArgument, message), guess(number) {}

  int64_t guess;
};

using TensorsByNode = std::unordered_map<NodeId, Tensor>;

// Copies of the constants that HostValues will need, so that runs never read the model file.
TensorsByNode collect_host_constants(const Graph& graph);

class HostValues {
 public:
  // Checks every condition, computing on the host whatever sizes are read from.
  HostValues(const Graph& graph, const TensorsByNode& constants, std::span<const Tensor> inputs)
      : HostValues(graph, constants, inputs, {}, graph.conditions()) {}
  // Throws, naming the node, unless `conditions` hold. `computed` has the tensors that sizes are read from.
  HostValues(const Graph& graph, const TensorsByNode& constants, std::span<const Tensor> inputs,
             TensorsByNode computed, std::span<const Condition> conditions);
  HostValues(const HostValues&) = delete;
  HostValues& operator=(const HostValues&) = delete;

  DimEvaluator& sizes() { return sizes_; }
  Tensor tensor(NodeId id);

 private:
  void check(const Condition& condition);
  int64_t value_of(const Symbol& symbol);
  Tensor evaluate(NodeId id, const std::vector<Tensor>& operands);

  const Graph& graph_;
  const TensorsByNode& constants_;
  TensorsByNode tensors_;
  std::unordered_map<NodeId, std::vector<Tensor>> results_;  // Of Control nodes.
  DimEvaluator sizes_;
};

}  // namespace nybble
