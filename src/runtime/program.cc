#include "runtime/program.h"

#include <algorithm>
#include <list>
#include <unordered_set>

#include "base/cancel.h"
#include "base/clock.h"
#include "runtime/control.h"
#include "runtime/placement.h"
#include "runtime/planner.h"

namespace nybble {
namespace {

constexpr size_t kCachedShapes = 32;

}  // namespace

// One caller's arenas and recordings.
class Program::RunState {
  // Everything that one phase needs, at one set of sizes, in order to run without further decisions.
  struct Prepared {
    struct SectionRun {
      const Section* section;
      std::unique_ptr<Recording> recording;
      std::vector<const void*> inputs;
      std::vector<void*> outputs;
    };

    std::vector<int64_t> key;
    std::vector<SectionRun> sections;
    std::vector<Shape> output_shapes;  // Set for the graph's outputs that are of this phase.
    TensorsByNode owned;  // What crosses a section's edge, other than the graph's inputs and outputs.
  };

 public:
  explicit RunState(const Program& program)
      : program_(program),
        graph_(program.graph_),
        recent_(program.phases_.count()),
        addresses_(graph_.size()) {
    for (const Section& section : program.sections_) executors_.push_back(section.compiled->make_executor());
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                          std::vector<ProfiledLaunch>* profile) {
    take_inputs(inputs);
    std::vector<Tensor> outputs(graph_.outputs().size());
    std::optional<double> start_us;
    for (int phase = 0; phase < program_.phases_.count(); ++phase) {
      Prepared& prepared = prepared_for(phase, inputs);
      for (const auto& [id, tensor] : prepared.owned) addresses_[id] = tensor.data();
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (is_output_of(phase, i)) outputs[i] = make_output(i, prepared.output_shapes[i], destinations);
      }
      if (!start_us) start_us = steady_clock_us();
      for (Prepared::SectionRun& section : prepared.sections) run_section(section, *start_us, profile);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::byte* source = addresses_[graph_.outputs()[i].node];
      if (source != outputs[i].data()) std::copy_n(source, outputs[i].byte_size(), outputs[i].mutable_data());
    }
    return outputs;
  }

  // Only the first phase can be planned ahead.
  void prepare(std::span<const Tensor> inputs) {
    take_inputs(inputs);
    prepared_for(0, inputs);
  }

 private:
  void take_inputs(std::span<const Tensor> inputs) {
    key_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      key_.insert(key_.end(), inputs[i].shape().begin(), inputs[i].shape().end());
      addresses_[graph_.inputs()[i]] = inputs[i].data();
    }
  }

  bool is_output_of(int phase, size_t i) const {
    return program_.phases_.of(graph_.outputs()[i].node) == phase;
  }

  Tensor make_output(size_t i, const Shape& shape, std::span<const Tensor> destinations) {
    const auto& [name, id] = graph_.outputs()[i];
    const bool given = i < destinations.size() && destinations[i].data() != nullptr;
    Tensor output = given ? destinations[i] : Tensor(graph_.dtype(id), shape);
    if (output.dtype() != graph_.dtype(id) || output.shape() != shape) {
      fail(ErrorKind::InvalidArgument, "output '{}' is {}{}, but was given {}{} to fill", name,
           name_of(graph_.dtype(id)), to_string(shape), name_of(output.dtype()), to_string(output.shape()));
    }
    if (graph_[id].stage == Stage::Run && !graph_[id].as<Input>()) addresses_[id] = output.data();
    return output;
  }

  void run_section(Prepared::SectionRun& prepared, double start_us,
                   std::vector<ProfiledLaunch>* profile) const {
    auto& [section, recording, sources, targets] = prepared;
    for (size_t i = 0; i < sources.size(); ++i) sources[i] = addresses_[section->inputs[i]];
    for (size_t i = 0; i < targets.size(); ++i)
      targets[i] = const_cast<std::byte*>(addresses_[section->outputs[i]]);
    if (profile == nullptr) return recording->run(sources, targets, {});

    std::vector<LaunchTime> times(recording->launches().size());
    const double section_us = steady_clock_us() - start_us;
    recording->run(sources, targets, times);
    for (size_t i = 0; i < times.size(); ++i) {
      const Launch& launch = recording->launches()[i];
      profile->push_back({launch,
                          section->backend->device().backend,
                          {section_us + times[i].start_us, times[i].duration_us}});
      if (launch.node != kAbsent) profile->back().node_names = program_.node_names_[launch.node];
    }
  }

  Prepared& prepared_for(int phase, std::span<const Tensor> inputs) {
    for (const Symbol& symbol : program_.phases_[phase].symbols)
      key_.push_back(load_integer(graph_.dtype(symbol.node), addresses_[symbol.node], symbol.index));
    std::list<Prepared>& recent = recent_[phase];
    if (const auto found = std::ranges::find(recent, key_, &Prepared::key); found != recent.end()) {
      recent.splice(recent.begin(), recent, found);
      return recent.front();
    }
    TensorsByNode given;
    for (int earlier = 0; earlier <= phase; ++earlier) {
      for (const Symbol& symbol : program_.phases_[earlier].symbols) {
        given[symbol.node] =
            Tensor(graph_.dtype(symbol.node), {symbol.index + 1}, addresses_[symbol.node], nullptr);
      }
    }
    HostValues host(graph_, program_.host_constants_, inputs, std::move(given),
                    program_.phases_[phase].conditions);
    if (recent.size() == kCachedShapes) recent.pop_back();
    return recent.emplace_front(prepare(phase, host));
  }

  Prepared prepare(int phase, HostValues& host) const {
    Prepared prepared{.key = key_, .output_shapes = std::vector<Shape>(graph_.outputs().size())};
    std::unordered_set<NodeId> outputs;
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      if (!is_output_of(phase, i)) continue;
      const NodeId id = *outputs.insert(graph_.outputs()[i].node).first;
      prepared.output_shapes[i] = host.sizes()(graph_.dims(id));
      if (graph_[id].stage != Stage::Run) prepared.owned[id] = host.tensor(id);
    }
    for (size_t s = 0; s < executors_.size(); ++s) {
      const Section& section = program_.sections_[s];
      if (section.phase != phase) continue;
      for (NodeId id : section.inputs) {
        if (graph_[id].stage == Stage::Shape) prepared.owned[id] = host.tensor(id);
      }
      const Plan plan = plan_section(graph_, section, host.sizes());
      for (NodeId id : section.outputs) {
        if (!outputs.contains(id))
          prepared.owned[id] = Tensor(graph_.dtype(id), host.sizes()(graph_.dims(id)));
      }
      prepared.sections.push_back({&section, executors_[s]->record(plan),
                                   std::vector<const void*>(section.inputs.size()),
                                   std::vector<void*>(section.outputs.size())});
    }
    return prepared;
  }

  const Program& program_;
  const Graph& graph_;
  std::vector<std::unique_ptr<Executor>> executors_;
  std::vector<std::list<Prepared>> recent_;  // For each phase, most recently used first.
  std::vector<const std::byte*> addresses_;  // By NodeId, during a run.
  std::vector<int64_t> key_;                 // The input shapes, then the sizes read so far.
};

Program::Program(Graph graph, std::shared_ptr<Backend> backend, const SessionOptions& options)
    : graph_(std::move(graph)),
      backends_{std::move(backend)},
      control_(std::make_unique<ControlBackend>(graph_, backends_.front(), options)) {
  const std::string chosen = backends_.front()->device().backend;
  const std::vector<Assignment> assignments = assign_backends(graph_, backends_, *control_, options);
  report_fallbacks(graph_, assignments, chosen, options);
  placement_ = describe_placement(graph_, assignments, chosen);
  control_->add_fallbacks(graph_, placement_);
  node_names_ = origin_names(graph_);
  host_constants_ = collect_host_constants(graph_);
  phases_ = Phases(graph_);
  sections_ = make_sections(graph_, phases_, assignments);
  for (Section& section : sections_) section.compiled = section.backend->compile(graph_, section.nodes);
}

Program::~Program() = default;

template <class Use>
void Program::with_state(const Use& use) const {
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
    use(*state);
  } catch (const Error& error) {
    // After any other failure, the state's device objects are not to be trusted.
    if (error.kind() == ErrorKind::InvalidArgument) keep_state();
    throw;
  } catch (const Cancelled&) {
    keep_state();
    throw;
  }
  keep_state();
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                                 std::vector<ProfiledLaunch>* profile) const {
  std::vector<Tensor> outputs;
  with_state([&](RunState& state) { outputs = state.run(inputs, destinations, profile); });
  return outputs;
}

bool Program::keeps_state() const {
  const std::scoped_lock lock(mutex_);
  return !idle_states_.empty();
}

void Program::prepare(std::span<const Tensor> inputs) const {
  with_state([&](RunState& state) { state.prepare(inputs); });
}

}  // namespace nybble
