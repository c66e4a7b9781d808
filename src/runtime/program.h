#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "runtime/host_values.h"
#include "runtime/options.h"
#include "runtime/partition.h"

namespace nybble {

class Execution;

struct ProfiledLaunch {
  Launch launch;
  std::string backend;
  LaunchTime time;                      // From the start of the run.
  std::vector<std::string> node_names;  // The model file's nodes that it computes.
};

// What a caller wants of a run.
struct RunRequest {
  // By position. An output that has a tensor here, of its type and shape, is written in place.
  std::span<const Tensor> destinations;
  std::vector<ProfiledLaunch>* profile = nullptr;  // Receives every launch.
  bool on_device = false;                          // The other outputs stay on the backend's accelerator.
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

  // Inputs are in the graph's order and match its types. Each is on the host or the backend's accelerator.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunRequest& request = {}) const;
  // Plans for such inputs and compiles their kernels, without running. Only their shapes are read.
  void prepare(std::span<const Tensor> inputs, const RunRequest& request = {}) const;

 private:
  friend class Execution;
  struct Caller;

  void compile_bodies(const SessionOptions& options);
  template <class Use>
  void with_execution(const Use& use) const;

  Graph graph_;
  BackendChain backends_;
  Phases phases_;
  std::vector<Section> sections_;
  std::map<NodeId, std::vector<std::unique_ptr<Program>>> bodies_;  // Of each Control node.
  TensorsByNode host_constants_;
  std::vector<Placement> placement_;
  std::vector<std::vector<std::string>> node_names_;  // By NodeId.

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Caller>> idle_callers_;
};

}  // namespace nybble
