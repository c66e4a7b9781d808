#include "runtime/program.h"

#include "base/cancel.h"
#include "runtime/execution.h"
#include "runtime/placement.h"

namespace nybble {

// What each concurrent run needs for itself.
struct Program::Caller {
  explicit Caller(const Program& program)
      : workspace(program.backend().accelerator()), execution(program, workspace) {}

  Workspace workspace;
  Execution execution;
};

Program::Program(Graph graph, std::shared_ptr<Backend> backend, const SessionOptions& options)
    : graph_(std::move(graph)), backends_{std::move(backend)} {
  const std::string chosen = backends_.front()->device().backend;
  const std::vector<Assignment> assignments = assign_backends(graph_, backends_, options);
  report_fallbacks(graph_, assignments, chosen, options);
  placement_ = describe_placement(graph_, assignments, chosen);
  compile_bodies(options);
  node_names_ = origin_names(graph_);
  host_constants_ = collect_host_constants(graph_);
  phases_ = Phases(graph_);
  sections_ = make_sections(graph_, phases_, assignments);
  for (Section& section : sections_) {
    if (section.backend != nullptr) section.compiled = section.backend->compile(graph_, section.nodes);
  }
}

Program::~Program() = default;

void Program::compile_bodies(const SessionOptions& options) {
  for (NodeId id : graph_.live_nodes()) {
    const auto* control = graph_[id].as<Control>();
    if (control == nullptr) continue;
    const int32_t origin = graph_[id].origin;
    try {
      for (const Body& body : control->routine->bodies) {
        const Program& program =
            *bodies_[id].emplace_back(new Program(body.graph, backends_.front(), options));
        if (origin >= 0) add_body(placement_[origin], program.placement(), backend().device().backend);
      }
    } catch (const Error& error) {
      throw error.within(graph_.describe(origin));
    }
  }
}

template <class Use>
void Program::with_execution(const Use& use) const {
  std::unique_ptr<Caller> caller;
  if (const std::scoped_lock lock(mutex_); !idle_callers_.empty()) {
    caller = std::move(idle_callers_.back());
    idle_callers_.pop_back();
  }
  if (!caller) caller = std::make_unique<Caller>(*this);
  auto keep_caller = [&] {
    caller->workspace.queue().abandon();
    const std::scoped_lock lock(mutex_);
    idle_callers_.push_back(std::move(caller));
  };
  try {
    use(*caller);
  } catch (const Error& error) {
    // After any other failure, the caller's device objects are not to be trusted.
    if (error.kind() == ErrorKind::InvalidArgument) keep_caller();
    throw;
  } catch (const Cancelled&) {
    keep_caller();
    throw;
  }
  keep_caller();
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, const RunRequest& request) const {
  std::vector<Tensor> outputs;
  with_execution([&](Caller& caller) {
    outputs = caller.execution.run(inputs, request);
    caller.workspace.settle();
  });
  return outputs;
}

void Program::prepare(std::span<const Tensor> inputs, const RunRequest& request) const {
  with_execution([&](Caller& caller) { caller.execution.prepare(inputs, request); });
}

}  // namespace nybble
