#include "runtime/program.h"

#include <algorithm>
#include <chrono>
#include <list>

#include "runtime/placement.h"
#include "runtime/planner.h"

namespace nybble {
namespace {

constexpr size_t kCachedShapes = 32;

// Everything that one set of input shapes needs in order to run without further decisions.
struct Prepared {
  struct SectionRun {
    std::unique_ptr<Recording> recording;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };

  std::vector<int64_t> key;
  std::vector<SectionRun> sections;
  std::vector<Shape> output_shapes;
  // Where each tensor that crosses a section's edge is. Graph inputs and outputs change each run.
  std::unordered_map<NodeId, const std::byte*> addresses;
  std::vector<Tensor> owned;
};

}  // namespace

// One caller's arenas and recordings.
class Program::RunState {
 public:
  explicit RunState(const Program& program) : program_(program), graph_(program.graph_) {
    for (const Section& section : program.sections_) executors_.push_back(section.compiled->make_executor());
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                          std::vector<ProfiledLaunch>* profile) {
    Prepared& prepared = prepared_for(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) prepared.addresses[graph_.inputs()[i]] = inputs[i].data();
    std::vector<Tensor> outputs = make_outputs(prepared, destinations);

    const auto start = std::chrono::steady_clock::now();
    for (size_t s = 0; s < prepared.sections.size(); ++s) {
      const Section& section = program_.sections_[s];
      auto& [recording, sources, targets] = prepared.sections[s];
      for (size_t i = 0; i < sources.size(); ++i) sources[i] = prepared.addresses[section.inputs[i]];
      for (size_t i = 0; i < targets.size(); ++i)
        targets[i] = const_cast<std::byte*>(prepared.addresses[section.outputs[i]]);
      if (profile == nullptr) {
        recording->run(sources, targets, {});
        continue;
      }
      std::vector<LaunchTime> times(recording->launches().size());
      const double section_us =
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
      recording->run(sources, targets, times);
      for (size_t i = 0; i < times.size(); ++i) {
        const Launch& launch = recording->launches()[i];
        profile->push_back({launch,
                            section.backend->device().backend,
                            {section_us + times[i].start_us, times[i].duration_us}});
        if (launch.node != kAbsent) profile->back().node_names = program_.node_names_[launch.node];
      }
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::byte* source = prepared.addresses[graph_.outputs()[i].node];
      if (source != outputs[i].data()) std::copy_n(source, outputs[i].byte_size(), outputs[i].mutable_data());
    }
    return outputs;
  }

 private:
  std::vector<Tensor> make_outputs(Prepared& prepared, std::span<const Tensor> destinations) const {
    std::vector<Tensor> outputs;
    outputs.reserve(graph_.outputs().size());
    for (const auto& [name, id] : graph_.outputs()) {
      const size_t i = outputs.size();
      const Shape& shape = prepared.output_shapes[i];
      const bool given = i < destinations.size() && destinations[i].data() != nullptr;
      const Tensor& output = outputs.emplace_back(given ? destinations[i] : Tensor(graph_.dtype(id), shape));
      if (output.dtype() != graph_.dtype(id) || output.shape() != shape) {
        fail(ErrorKind::InvalidArgument, "output '{}' is {}{}, but was given {}{} to fill", name,
             name_of(graph_.dtype(id)), to_string(shape), name_of(output.dtype()), to_string(output.shape()));
      }
      if (graph_[id].stage == Stage::Run && !graph_[id].as<Input>()) prepared.addresses[id] = output.data();
    }
    return outputs;
  }

  Prepared& prepared_for(std::span<const Tensor> inputs) {
    key_.clear();
    for (const Tensor& input : inputs) key_.insert(key_.end(), input.shape().begin(), input.shape().end());
    std::optional<HostValues> host;
    for (const Symbol& symbol : graph_.element_symbols()) {
      if (graph_[graph_.successor(symbol.node)].stage != Stage::Run) continue;
      if (!host) host.emplace(graph_, program_.host_constants_, inputs);
      key_.push_back(host->value_of(symbol));
    }
    if (const auto found = std::ranges::find(recent_, key_, &Prepared::key); found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return recent_.front();
    }
    if (!host) host.emplace(graph_, program_.host_constants_, inputs);
    if (recent_.size() == kCachedShapes) recent_.pop_back();
    return recent_.emplace_front(prepare(*host));
  }

  Prepared prepare(HostValues& host) const {
    Prepared prepared{.key = key_};
    auto own = [&](NodeId id, Tensor tensor) {
      prepared.addresses[id] = prepared.owned.emplace_back(std::move(tensor)).data();
    };
    for (const GraphOutput& output : graph_.outputs()) {
      prepared.output_shapes.push_back(host.sizes()(graph_.dims(output.node)));
      prepared.addresses[output.node] = nullptr;
      if (graph_[output.node].stage != Stage::Run) own(output.node, host.tensor(output.node));
    }
    for (const Section& section : program_.sections_) {
      for (NodeId id : section.inputs) {
        if (graph_[id].stage == Stage::Shape) own(id, host.tensor(id));
      }
      const Plan plan = plan_section(graph_, section, host.sizes());
      for (NodeId id : section.outputs) {
        if (!prepared.addresses.contains(id))
          own(id, Tensor(graph_.dtype(id), host.sizes()(graph_.dims(id))));
      }
      prepared.sections.push_back({executors_[prepared.sections.size()]->record(plan),
                                   std::vector<const void*>(section.inputs.size()),
                                   std::vector<void*>(section.outputs.size())});
    }
    return prepared;
  }

  const Program& program_;
  const Graph& graph_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::list<Prepared> recent_;  // Most recently used first.
  std::vector<int64_t> key_;
};

Program::Program(Graph graph, std::shared_ptr<Backend> backend, const SessionOptions& options)
    : graph_(std::move(graph)), backends_{std::move(backend)} {
  const std::string chosen = backends_.front()->device().backend;
  const std::vector<Assignment> assignments = assign_backends(graph_, backends_, options);
  report_fallbacks(graph_, assignments, chosen, options);
  placement_ = describe_placement(graph_, assignments, chosen);
  node_names_ = origin_names(graph_);
  host_constants_ = collect_host_constants(graph_);
  sections_ = make_sections(graph_, assignments);
  for (Section& section : sections_) section.compiled = section.backend->compile(graph_, section.nodes);
}

Program::~Program() = default;

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                                 std::vector<ProfiledLaunch>* profile) const {
  std::unique_ptr<RunState> state;
  if (const std::scoped_lock lock(mutex_); !idle_states_.empty()) {
    state = std::move(idle_states_.back());
    idle_states_.pop_back();
  }
  if (!state) state = std::make_unique<RunState>(*this);
  auto keep_state = [&] {
    const std::scoped_lock lock(mutex_);
    idle_states_.push_back(std::move(state));
  };
  try {
    std::vector<Tensor> outputs = state->run(inputs, destinations, profile);
    keep_state();
    return outputs;
  } catch (const Error& error) {
    // After any other failure, the state's device objects are not to be trusted.
    if (error.kind() == ErrorKind::InvalidArgument) keep_state();
    throw;
  }
}

}  // namespace nybble
