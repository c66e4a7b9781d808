#include "ort_plugin/grouping.h"

#include <algorithm>

#include "base/text.h"
#include "ort_plugin/verdict.h"

namespace nybble::ort_plugin {
namespace {

// The two runtimes take turns, and each takes all of its nodes that can run by then.
class Grouper {
 public:
  explicit Grouper(SourceGraph& graph)
      : graph_(graph), producers_(graph.nodes.size()), is_placed_(graph.nodes.size()) {
    std::unordered_map<std::string, size_t> makers;
    for (size_t node = 0; node < graph.nodes.size(); ++node) {
      for (const std::string& name : reads_of(graph.nodes[node])) {
        readers_[name].push_back(node);
        if (const auto maker = makers.find(name); maker != makers.end())
          producers_[node].push_back(maker->second);
      }
      for (const std::string& name : graph.nodes[node].outputs) makers[name] = node;
      if (graph.refusals[node].empty()) graph.refusals[node] = operator_refusal(graph, node);
    }
  }

  std::vector<std::vector<size_t>> run() {
    std::vector<std::vector<size_t>> groups;
    while (true) {
      for (const size_t node : ready_nodes(false)) is_placed_[node] = true;
      std::vector<size_t> group = ready_nodes(true);
      if (group.empty()) return groups;
      std::optional<Refusal> refusal = edge_refusal(group);
      if (!refusal) refusal = find_refusal(graph_, group);
      if (refusal) {
        graph_.refusals[refusal->node] = refusal->reason;
        continue;
      }
      for (const size_t node : group) is_placed_[node] = true;
      groups.push_back(std::move(group));
    }
  }

 private:
  std::vector<size_t> ready_nodes(bool are_nybbles) const {
    std::vector<size_t> ready;
    std::vector<bool> has_run = is_placed_;
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      if (has_run[node] || graph_.refusals[node].empty() != are_nybbles) continue;
      has_run[node] = std::ranges::all_of(producers_[node], [&](size_t other) { return has_run[other]; });
      if (has_run[node]) ready.push_back(node);
    }
    return ready;
  }

  // A plugin can hand only tensors to ONNX Runtime, and must hand it something.
  std::optional<Refusal> edge_refusal(const std::vector<size_t>& group) {
    auto is_outside = [&](size_t node) { return !std::ranges::binary_search(group, node); };
    bool has_outputs = false;
    for (const size_t node : group) {
      for (const std::string& name : graph_.nodes[node].outputs) {
        if (!graph_.outputs.contains(name) && std::ranges::none_of(readers_[name], is_outside)) continue;
        if (!dtype_numbered(graph_.values.at(name).data_type))
          return Refusal{node, text("its output '{}' is not a tensor of numbers", name)};
        has_outputs = true;
      }
    }
    return has_outputs ? std::nullopt : std::optional(Refusal{group.front(), "nothing reads its outputs"});
  }

  SourceGraph& graph_;
  std::vector<std::vector<size_t>> producers_;  // By node.
  std::unordered_map<std::string, std::vector<size_t>> readers_;
  std::vector<bool> is_placed_;
};

}  // namespace

std::vector<std::vector<size_t>> group_nodes(SourceGraph& graph) { return Grouper(graph).run(); }

}  // namespace nybble::ort_plugin
