#include "runtime/partition.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "backends/registry.h"
#include "passes/decompose.h"

namespace nybble {
namespace {

bool needs_backend(const Node& node) { return node.stage == Stage::Run && !node.as<Input>(); }

std::vector<NodeId> nodes_for_backends(const Graph& graph) {
  std::vector<NodeId> nodes = graph.live_nodes();
  std::erase_if(nodes, [&](NodeId id) { return !needs_backend(graph[id]); });
  return nodes;
}

// Whether `backend` takes the node, after replacing it with its decomposition if that helps.
bool fit_to(const Backend& backend, Graph& graph, NodeId id) {
  if (graph.is_removed(id) || !needs_backend(graph[id]) || !backend.refusal(graph, id)) return true;
  const NodeId first = graph.size();
  const NodeId parts = decompose(graph, id);
  if (parts == kAbsent) return false;
  for (NodeId part = first, end = graph.size(); part < end; ++part) {
    if (!fit_to(backend, graph, part)) return false;
  }
  graph.replace(id, graph.successor(parts));
  return true;
}

const Backend& backend_named(const std::string& name, BackendChain& backends, const BackendOptions& options) {
  for (const auto& backend : backends) {
    if (backend->device().backend == name) return *backend;
  }
  return *backends.emplace_back(
      make_backend(name, {.threads = options.threads, .precision = options.precision}));
}

}  // namespace

std::vector<Assignment> assign_backends(Graph& graph, BackendChain& backends, const BackendOptions& options) {
  const Backend& chosen = *backends.front();
  for (NodeId id : nodes_for_backends(graph)) {
    if (!is_control(graph[id]) && !fit_to(chosen, graph, id))
      fit_to(backend_named("cpu", backends, options), graph, id);
  }
  graph.remove_unused();

  std::vector<Assignment> assignments(graph.size());
  for (NodeId id : nodes_for_backends(graph)) {
    if (is_control(graph[id])) {
      assignments[id] = {&chosen};
      continue;
    }
    const std::optional<std::string> reason = chosen.refusal(graph, id);
    const Backend* backend = reason ? &backend_named("cpu", backends, options) : &chosen;
    if (reason && backend->refusal(graph, id)) backend = &backend_named("reference", backends, options);
    assignments[id] = {backend, reason.value_or("")};
  }
  return assignments;
}

std::vector<Section> make_sections(const Graph& graph, const Phases& phases,
                                   const std::vector<Assignment>& assignments) {
  // A node joins the earliest section of its backend that is not before any of its operands.
  std::vector<Section> sections;
  std::map<const Backend*, std::vector<int>> sections_by_backend;
  std::vector<int> section_of(graph.size(), -1);
  std::vector<NodeId> nodes = nodes_for_backends(graph);
  std::ranges::stable_sort(nodes, {}, [&](NodeId id) { return phases.of(id); });
  for (NodeId id : nodes) {
    if (!sections.empty() && sections.back().phase != phases.of(id)) sections_by_backend.clear();
    if (graph[id].as<ControlResult>()) {
      section_of[id] = section_of[graph[id].operands[0]];
      sections[section_of[id]].outputs.push_back(id);
      continue;
    }
    if (graph[id].as<Control>()) {
      section_of[id] = static_cast<int>(sections.size());
      sections.push_back({nullptr, phases.of(id), {id}});
      continue;
    }
    int earliest = 0;
    for (NodeId operand : graph[id].operands) {
      if (operand != kAbsent) earliest = std::max(earliest, section_of[operand]);
    }
    std::vector<int>& candidates = sections_by_backend[assignments[id].backend];
    if (candidates.empty() || candidates.back() < earliest) {
      candidates.push_back(static_cast<int>(sections.size()));
      sections.push_back({assignments[id].backend, phases.of(id)});
    }
    section_of[id] = *std::ranges::lower_bound(candidates, earliest);
    sections[section_of[id]].nodes.push_back(id);
  }

  std::unordered_set<NodeId> exported;
  auto export_node = [&](NodeId id) {
    if (section_of[id] >= 0 && !is_control(graph[id]) && exported.insert(id).second)
      sections[section_of[id]].outputs.push_back(id);
  };
  for (const GraphOutput& output : graph.outputs()) export_node(output.node);
  for (const Symbol& symbol : graph.element_symbols()) export_node(graph.successor(symbol.node));
  for (Section& section : sections) {
    std::unordered_set<NodeId> imported;
    for (NodeId id : section.nodes) {
      for (NodeId operand : graph[id].operands) {
        if (operand == kAbsent || graph.is_constant(operand) || section_of[operand] == section_of[id])
          continue;
        if (imported.insert(operand).second) section.inputs.push_back(operand);
        export_node(operand);
      }
    }
  }
  return sections;
}

}  // namespace nybble
