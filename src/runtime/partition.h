// Decides which backend runs each node, and groups the nodes into sections.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "runtime/phases.h"

namespace nybble {

// The chosen backend, then those that had to be started to take what it refused.
using BackendChain = std::vector<std::shared_ptr<Backend>>;

struct Assignment {
  const Backend* backend = nullptr;  // Null for a node that no section runs.
  std::string reason;                // Why the chosen backend does not run it.
};

// One step of a program's schedule: nodes that a backend runs in one go, or a branch or loop by itself.
struct Section {
  const Backend* backend = nullptr;  // Null for a branch or loop.
  int phase = 0;
  std::vector<NodeId> nodes;  // Operands first.
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
  std::unique_ptr<Partition> compiled;
};

// By NodeId. Tries the node on the chosen backend, its decomposition there, the CPU, then the reference.
// Branches and loops count as the chosen backend's.
std::vector<Assignment> assign_backends(Graph& graph, BackendChain& backends, const BackendOptions& options);

// In the order in which they run.
std::vector<Section> make_sections(const Graph& graph, const Phases& phases,
                                   const std::vector<Assignment>& assignments);

}  // namespace nybble
