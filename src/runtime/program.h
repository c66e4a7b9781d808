#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "runtime/host_values.h"
#include "runtime/options.h"
#include "runtime/partition.h"

namespace nybble {

class ControlBackend;

struct ProfiledLaunch {
  Launch launch;
  std::string backend;
  LaunchTime time;                      // From the start of the run.
  std::vector<std::string> node_names;  // The model file's nodes that it computes.
};

// A graph placed on backends, with its weights packed. Any number of threads may run it at once.
class Program {
 public:
  // Takes the graph as it is: the passes have run, or are not wanted.
  Program(Graph graph, std::shared_ptr<Backend> backend, const SessionOptions& options);
  ~Program();

  const Graph& graph() const { return graph_; }
  const Backend& backend() const { return *backends_.front(); }
  const std::vector<Placement>& placement() const { return placement_; }

  // Inputs are in the graph's order and match its types. Outputs that `destinations` holds, which
  // must have the right type and shape, are written in place. `profile` receives every launch.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Tensor> destinations = {},
                          std::vector<ProfiledLaunch>* profile = nullptr) const;
  // Plans for inputs of these shapes and takes the memory that they need, without running.
  void prepare(std::span<const Tensor> inputs) const;
  // For a sole caller, after a failed run: whether the caches that it filled in place are still there.
  bool keeps_state() const;

 private:
  class RunState;

  template <class Use>
  void with_state(const Use& use) const;

  Graph graph_;
  BackendChain backends_;
  std::unique_ptr<ControlBackend> control_;
  Phases phases_;
  std::vector<Section> sections_;
  TensorsByNode host_constants_;
  std::vector<Placement> placement_;
  std::vector<std::vector<std::string>> node_names_;  // By NodeId.

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<RunState>> idle_states_;
};

}  // namespace nybble
