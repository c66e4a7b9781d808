#include "runtime/execution.h"

#include <algorithm>

#include "base/clock.h"
#include "device/tensors.h"

namespace nybble {
namespace {

constexpr size_t kCachedShapes = 32;

bool is_on_device(const Section& section) {
  return section.backend != nullptr && section.backend->accelerator() != nullptr;
}

const Tensor* destination_of(const RunRequest& request, size_t output) {
  if (output >= request.destinations.size()) return nullptr;
  const Tensor& tensor = request.destinations[output];
  return tensor.data() != nullptr || tensor.buffer() ? &tensor : nullptr;
}

}  // namespace

Execution::Execution(const Program& program, Workspace& workspace)
    : program_(program),
      graph_(program.graph_),
      workspace_(workspace),
      readers_(graph_.size()),
      producers_(graph_.size()),
      bound_(graph_.inputs()),
      recent_(program.phases_.count()),
      addresses_(graph_.size()) {
  find_readers();
}

void Execution::find_readers() {
  for (const Symbol& symbol : graph_.element_symbols()) readers_[graph_.successor(symbol.node)].host = true;
  for (const Section& section : program_.sections_) {
    for (NodeId id : section.outputs) producers_[id] = &section;
    bound_.insert(bound_.end(), section.outputs.begin(), section.outputs.end());
    if (section.backend != nullptr) {
      for (NodeId id : section.inputs)
        (is_on_device(section) ? readers_[id].device : readers_[id].host) = true;
      continue;
    }
    const Node& node = graph_[section.nodes[0]];
    for (size_t slot = 0; slot < node.operands.size(); ++slot) {
      const bool on_host = workspace_.device() == nullptr || decides(*node.as<Control>()->routine, slot);
      (on_host ? readers_[node.operands[slot]].host : readers_[node.operands[slot]].device) = true;
    }
  }
}

Tensors Execution::run(std::span<const Tensor> inputs, const RunRequest& request) try {
  start(inputs, request);
  for (size_t i = 0; i < inputs.size(); ++i)
    download_if_read_on_host(graph_.inputs()[i], inputs[i].byte_size());
  Tensors outputs(graph_.outputs().size());
  for (int phase = 0; phase < program_.phases_.count(); ++phase) {
    const Prepared& prepared = prepared_for(phase, inputs);
    for (const auto& [id, tensor] : prepared.from_sizes) addresses_[id] = address_of(tensor);
    bind_outputs(phase, prepared, request, outputs);
    if (phase == 0 && request.profile != nullptr) start_us_ = steady_clock_us();
    for (const SectionRun& section : prepared.sections)
      section.recording ? run_section(section, request.profile) : run_control(section, request.profile);
  }
  complete_outputs(outputs);
  forget_run();
  return outputs;
} catch (...) {
  forget_run();
  throw;
}

void Execution::prepare(std::span<const Tensor> inputs, const RunRequest& request) {
  start(inputs, request);
  auto is_readable = [&](const Symbol& symbol) { return addresses_[symbol.node].host != nullptr; };
  if (std::ranges::all_of(program_.phases_[0].symbols, is_readable)) {
    for (const SectionRun& section : prepared_for(0, inputs).sections) {
      if (section.recording) section.recording->refresh(true);
    }
  }
  forget_run();
}

void Execution::start(std::span<const Tensor> inputs, const RunRequest& request) {
  key_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    key_.push_back(inputs[i].buffer() ? 1 : 0);
    key_.insert(key_.end(), inputs[i].shape().begin(), inputs[i].shape().end());
    addresses_[graph_.inputs()[i]] = address_of(inputs[i]);
  }
  outputs_on_device_.assign(graph_.outputs().size(), false);
  for (size_t i = 0; workspace_.device() != nullptr && i < outputs_on_device_.size(); ++i) {
    const Tensor* given = destination_of(request, i);
    outputs_on_device_[i] = given != nullptr ? given->buffer() != nullptr : request.on_device;
    key_.push_back(outputs_on_device_[i] ? 1 : 0);
  }
}

// Lets go of the caller's buffers.
void Execution::forget_run() {
  results_.clear();
  for (auto& [key, block] : blocks_) block.settle();
  if (workspace_.device() == nullptr) return;
  for (NodeId id : bound_) addresses_[id] = {};
  section_inputs_.clear();
  section_outputs_.clear();
}

Block& Execution::block_for(NodeId id, bool on_device) {
  return blocks_.try_emplace({id, on_device}, on_device ? workspace_.device() : nullptr).first->second;
}

void Execution::download_if_read_on_host(NodeId id, int64_t bytes) {
  Address& address = addresses_[id];
  if (!readers_[id].host || !address.buffer) return;
  const Address& copy = block_for(id, false).take(bytes);
  workspace_.queue().copy(copy, address, bytes);
  address.host = copy.host;
}

Execution::Prepared& Execution::prepared_for(int phase, std::span<const Tensor> inputs) {
  const std::vector<Symbol>& symbols = program_.phases_[phase].symbols;
  // Pending work may also use a plan that is about to be dropped.
  if (phase > 0 || !symbols.empty()) workspace_.queue().finish();
  for (const Symbol& symbol : symbols)
    key_.push_back(load_integer(graph_.dtype(symbol.node), addresses_[symbol.node].host, symbol.index));
  std::list<Prepared>& recent = recent_[phase];
  if (const auto found = std::ranges::find(recent, key_, &Prepared::key); found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
    return recent.front();
  }
  TensorsByNode given;
  for (int earlier = 0; earlier <= phase; ++earlier) {
    for (const Symbol& symbol : program_.phases_[earlier].symbols) {
      const int64_t count = std::max(symbol.index + 1, given[symbol.node].size());
      given[symbol.node] = Tensor(graph_.dtype(symbol.node), {count}, addresses_[symbol.node].host, nullptr);
    }
  }
  Tensors readable(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i)
    readable[i] = Tensor(inputs[i].dtype(), inputs[i].shape(), addresses_[graph_.inputs()[i]].host, nullptr);
  HostValues host(graph_, program_.host_constants_, readable, std::move(given),
                  program_.phases_[phase].conditions);
  if (recent.size() == kCachedShapes) recent.pop_back();
  return recent.emplace_front(plan_phase(phase, host));
}

// A section on the device writes an output of the graph straight to where the caller wants it.
Sides Execution::sides_of(NodeId id) const {
  const Section* producer = producers_[id];
  if (producer == nullptr) return {.device = graph_[id].as<Input>() && addresses_[id].buffer};
  if (producer->backend == nullptr) return {.device = true};
  if (!is_on_device(*producer)) return {.host = true};
  Sides sides = readers_[id];
  for (const int32_t output : graph_.output_numbers(id))
    (outputs_on_device_[output] ? sides.device : sides.host) = true;
  return sides;
}

Execution::Prepared Execution::plan_phase(int phase, HostValues& host) {
  Prepared prepared{.key = key_, .output_shapes = std::vector<Shape>(graph_.outputs().size())};
  for (size_t i = 0; i < graph_.outputs().size(); ++i) {
    const NodeId id = graph_.outputs()[i].node;
    if (program_.phases_.of(id) != phase) continue;
    prepared.output_shapes[i] = host.sizes()(graph_.dims(id));
    // If there is no room for it, that says more than any limit of a kernel.
    if (element_count(prepared.output_shapes[i]) > UINT32_MAX)
      allocate_tensor(nullptr, graph_.dtype(id), prepared.output_shapes[i]);
    if (graph_[id].stage != Stage::Run) prepared.from_sizes[id] = host.tensor(id);
  }
  for (const Section& section : program_.sections_) {
    if (section.phase != phase) continue;
    SectionRun& run = prepared.sections.emplace_back(&section);
    for (NodeId id : section.backend != nullptr ? section.inputs : graph_[section.nodes[0]].operands) {
      if (graph_[id].stage != Stage::Run) prepared.from_sizes[id] = host.tensor(id);
      if (section.backend == nullptr) run.operand_shapes.push_back(host.sizes()(graph_.dims(id)));
    }
    if (section.backend == nullptr) continue;
    Plan plan = plan_section(graph_, section, host.sizes(), [&](NodeId id) { return sides_of(id); });
    run.recording = section.compiled->record(plan);
    run.arena_bytes = std::move(plan.arena_bytes);
    for (NodeId id : section.outputs) {
      const Sides sides = sides_of(id);
      const int64_t bytes = element_count(host.sizes()(graph_.dims(id))) * size_of(graph_.dtype(id));
      for (const bool on_device : {false, true}) {
        auto is_there = [&](int32_t output) { return outputs_on_device_[output] == on_device; };
        if ((on_device ? sides.device : sides.host) &&
            std::ranges::none_of(graph_.output_numbers(id), is_there))
          run.edges.push_back({id, on_device, bytes, &block_for(id, on_device)});
      }
    }
  }
  return prepared;
}

void Execution::bind_outputs(int phase, const Prepared& prepared, const RunRequest& request,
                             Tensors& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, id] = graph_.outputs()[i];
    if (program_.phases_.of(id) != phase) continue;
    const Shape& shape = prepared.output_shapes[i];
    const Tensor* given = destination_of(request, i);
    if (given != nullptr && (given->dtype() != graph_.dtype(id) || given->shape() != shape)) {
      fail(ErrorKind::InvalidArgument, "output '{}' is {}{}, but was given {}{} to fill", name,
           name_of(graph_.dtype(id)), to_string(shape), name_of(given->dtype()), to_string(given->shape()));
    }
    const Section* producer = producers_[id];
    const Device* place = outputs_on_device_[i] ? workspace_.device() : nullptr;
    const bool is_handed_over = producer != nullptr && producer->backend == nullptr && given == nullptr &&
                                place == workspace_.device() && graph_.output_numbers(id).size() == 1;
    if (is_handed_over) continue;
    outputs[i] = given != nullptr ? *given : allocate_tensor(place, graph_.dtype(id), shape);
    if (producer == nullptr || producer->backend == nullptr) continue;
    if (place == nullptr) {
      addresses_[id].host = outputs[i].mutable_data();
    } else if (is_on_device(*producer)) {
      addresses_[id].buffer = outputs[i].buffer();
      addresses_[id].offset = outputs[i].offset();
    }
  }
}

void Execution::run_section(const SectionRun& run, std::vector<ProfiledLaunch>* profile) {
  const Section& section = *run.section;
  Queue& queue = workspace_.queue();
  if (!is_on_device(section) || profile != nullptr) queue.finish();
  for (const Edge& edge : run.edges) {
    const Address& memory = edge.block->take(edge.bytes);
    Address& address = addresses_[edge.node];
    address = edge.on_device ? Address{address.host, memory.buffer}
                             : Address{memory.host, address.buffer, address.offset};
  }
  auto gather = [&](const std::vector<NodeId>& nodes, std::vector<Address>& addresses) {
    addresses.clear();
    for (NodeId id : nodes) addresses.push_back(addresses_[id]);
    return std::span<const Address>(addresses);
  };
  run.recording->refresh(profile != nullptr);
  Bindings bindings{gather(section.inputs, section_inputs_), gather(section.outputs, section_outputs_)};
  workspace_.bind(is_on_device(section), run.arena_bytes, run.recording->scratch_bytes(), bindings);
  if (profile == nullptr) return run.recording->enqueue(queue, bindings, {});

  std::vector<LaunchTime> times(run.recording->launches().size());
  const double section_us = steady_clock_us() - start_us_;
  run.recording->enqueue(queue, bindings, times);
  queue.finish();
  for (size_t i = 0; i < times.size(); ++i) {
    const Launch& launch = run.recording->launches()[i];
    profile->push_back(
        {launch, section.backend->device().backend, {section_us + times[i].start_us, times[i].duration_us}});
    if (launch.node != kAbsent) profile->back().node_names = program_.node_names_[launch.node];
  }
}

void Execution::run_control(const SectionRun& run, std::vector<ProfiledLaunch>* profile) {
  const NodeId id = run.section->nodes[0];
  const Node& node = graph_[id];
  const Routine& routine = *node.as<Control>()->routine;
  workspace_.queue().finish();
  const double begin_us = profile != nullptr ? steady_clock_us() : 0;
  Tensors operands;
  Work work;
  for (size_t slot = 0; slot < node.operands.size(); ++slot) {
    const Address& address = addresses_[node.operands[slot]];
    work.bytes += operands
                      .emplace_back(tensor_at(decides(routine, slot) ? Address{address.host} : address,
                                              graph_.dtype(node.operands[slot]), run.operand_shapes[slot]))
                      .byte_size();
  }
  const auto& programs = program_.bodies_.at(id);
  auto run_body = [&](size_t number, const Tensors& inputs, std::span<const Tensor> destinations) {
    std::unique_ptr<Execution>& body = bodies_[programs[number].get()];
    if (!body) body = std::make_unique<Execution>(*programs[number], workspace_);
    return body->run(inputs, {.destinations = destinations, .on_device = true});
  };
  Tensors results;
  try {
    results = run_routine(routine, std::move(operands), {workspace_.device(), workspace_.queue(), run_body});
  } catch (const BrokenAssumption&) {
    throw;
  } catch (const Error& error) {
    throw error.within(graph_.describe(node.origin));
  }
  addresses_[id] = address_of(results_[id] = sizes_of(results));
  for (NodeId result : run.section->outputs) {
    const Tensor& value = results_[result] = results[graph_[result].as<ControlResult>()->index];
    addresses_[result] = address_of(value);
    download_if_read_on_host(result, value.byte_size());
  }
  if (profile == nullptr) return;
  workspace_.queue().finish();
  profile->push_back({{routine.kind == Routine::Kind::Loop ? "loop" : "branch", id, work},
                      program_.backend().device().backend,
                      {begin_us - start_us_, steady_clock_us() - begin_us},
                      program_.node_names_[id]});
}

// Copies those that no section wrote in place: inputs, constants, second names and the like.
void Execution::complete_outputs(Tensors& outputs) {
  Queue& queue = workspace_.queue();
  queue.finish();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const NodeId id = graph_.outputs()[i].node;
    Tensor& output = outputs[i];
    if (output.data() == nullptr && !output.buffer() && results_.contains(id)) output = results_[id];
    const Address& source = addresses_[id];
    const bool is_there = output.buffer()
                              ? source.buffer == output.buffer() && source.offset == output.offset()
                              : source.host == output.data() && source.host != nullptr;
    if (!is_there) queue.copy(address_of(output), source, output.byte_size());
  }
  queue.finish();
}

}  // namespace nybble
