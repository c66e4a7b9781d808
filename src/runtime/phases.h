#pragma once

#include <vector>

#include "ir/graph.h"

namespace nybble {

// A size that is read from a computed tensor, as NonZero's is, is known only part-way through a run.
// So a run has phases, each planned after the one before has finished. Most graphs have only phase 0.
class Phases {
 public:
  Phases() = default;
  explicit Phases(const Graph& graph);

  struct Contents {
    std::vector<Symbol> symbols;        // Elements of run-time tensors that are first readable now.
    std::vector<Condition> conditions;  // Those that can first be checked now, in order of creation.
  };

  int count() const { return static_cast<int>(contents_.size()); }
  const Contents& operator[](int phase) const { return contents_[phase]; }
  int of(NodeId id) const { return by_node_[id]; }

 private:
  int settle(const Graph& graph, NodeId id);
  int settle(const Graph& graph, const Symbol& symbol);
  int settle(const Graph& graph, const Dims& sizes);
  Contents& contents_of(int phase);

  std::vector<int> by_node_;
  std::vector<Contents> contents_;
};

}  // namespace nybble
