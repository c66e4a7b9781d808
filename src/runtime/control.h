// Runs branches and loops. To the rest of the runtime it is one more backend, which takes Control and
// ControlResult nodes. Their bodies are programs of their own, on the chosen backend.
#pragma once

#include <map>

#include "runtime/program.h"

namespace nybble {

bool is_control(const Node& node);

class ControlBackend : public Backend {
 public:
  // Compiles the bodies of every Control node of `graph`.
  ControlBackend(const Graph& graph, std::shared_ptr<Backend> chosen, const SessionOptions& options);

  const DeviceInfo& device() const override { return chosen_->device(); }
  std::optional<std::string> refusal(const Graph& graph, NodeId node) const override;
  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override;

  // Where a part of a body left the chosen backend, says so of the node that holds the body.
  void add_fallbacks(const Graph& graph, std::vector<Placement>& placement) const;
  const Program& body(NodeId node, size_t number) const { return *bodies_.at(node)[number]; }

 private:
  std::shared_ptr<Backend> chosen_;
  std::map<NodeId, std::vector<std::unique_ptr<Program>>> bodies_;
};

}  // namespace nybble
