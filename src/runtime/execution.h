// Runs a program's schedule for one caller at a time.
//
// Each tensor that crosses a section's edge has an Address, with a host side, a device side or both.
// Sections on the device are only enqueued. The queue is finished when the host needs something: the
// operands of a section of its own, a size or a condition, or the results.
#pragma once

#include <list>

#include "runtime/planner.h"
#include "runtime/program.h"
#include "runtime/routines.h"
#include "runtime/workspace.h"

namespace nybble {

class Execution {
 public:
  Execution(const Program& program, Workspace& workspace);

  Tensors run(std::span<const Tensor> inputs, const RunRequest& request);
  // Only the first phase can be planned ahead, and only if the inputs that it reads sizes from are given.
  void prepare(std::span<const Tensor> inputs, const RunRequest& request);

 private:
  // Memory for a section's output that no output of the graph provides.
  struct Edge {
    NodeId node;
    bool on_device;
    int64_t bytes;
    Block* block;
  };

  struct SectionRun {
    const Section* section;
    std::unique_ptr<Recording> recording;  // Null for a branch or loop.
    std::vector<int64_t> arena_bytes;
    std::vector<Edge> edges;
    std::vector<Shape> operand_shapes;  // Of a branch or loop.
  };

  // Everything that one phase needs, at one set of sizes, in order to run without further decisions.
  struct Prepared {
    std::vector<int64_t> key;
    std::vector<SectionRun> sections;
    std::vector<Shape> output_shapes;  // Set for the graph's outputs that are of this phase.
    TensorsByNode from_sizes;          // What the host computed once for these sizes.
  };

  void find_readers();
  void start(std::span<const Tensor> inputs, const RunRequest& request);
  void download_if_read_on_host(NodeId id, int64_t bytes);
  Block& block_for(NodeId id, bool on_device);

  Prepared& prepared_for(int phase, std::span<const Tensor> inputs);
  Prepared plan_phase(int phase, HostValues& host);
  Sides sides_of(NodeId id) const;

  void bind_outputs(int phase, const Prepared& prepared, const RunRequest& request, Tensors& outputs);
  void run_section(const SectionRun& run, std::vector<ProfiledLaunch>* profile);
  void run_control(const SectionRun& run, std::vector<ProfiledLaunch>* profile);
  void complete_outputs(Tensors& outputs);
  void forget_run();

  const Program& program_;
  const Graph& graph_;
  Workspace& workspace_;
  std::vector<Sides> readers_;               // By NodeId: where other sections, and sizes, read it.
  std::vector<const Section*> producers_;    // By NodeId, for sections' outputs.
  std::vector<NodeId> bound_;                // The nodes that may be given an address.
  std::vector<std::list<Prepared>> recent_;  // For each phase, most recently used first.
  std::map<std::pair<NodeId, bool>, Block> blocks_;
  std::map<const Program*, std::unique_ptr<Execution>> bodies_;

  // Of the present run.
  std::vector<int64_t> key_;  // Where inputs and outputs are, the inputs' shapes, then the sizes read so far.
  std::vector<bool> outputs_on_device_;
  std::vector<Address> addresses_;  // By NodeId.
  TensorsByNode results_;           // Of branches and loops.
  std::vector<Address> section_inputs_, section_outputs_;
  double start_us_ = 0;
};

}  // namespace nybble
