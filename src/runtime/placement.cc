#include "runtime/placement.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace nybble {
namespace {

struct Fallback {
  NodeId node;
  std::string backend;
  std::string reason;
};

std::vector<Fallback> find_fallbacks(const Graph& graph, const std::vector<Assignment>& assignments) {
  std::vector<Fallback> fallbacks;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Assignment& assignment = assignments[id];
    if (!assignment.reason.empty())
      fallbacks.push_back({id, assignment.backend->device().backend, assignment.reason});
  }
  return fallbacks;
}

}  // namespace

std::vector<Placement> describe_placement(const Graph& graph, const std::vector<Assignment>& assignments,
                                          const std::string& chosen) {
  std::vector<Placement> placement;
  for (const Origin& origin : graph.origins())
    placement.push_back({origin.name, origin.op_type, chosen, "folded away", true});
  std::map<NodeId, Fallback> fallbacks;
  for (Fallback& fallback : find_fallbacks(graph, assignments))
    fallbacks[fallback.node] = std::move(fallback);

  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].origin < 0) continue;
    Placement& entry = placement[graph[id].origin];
    const NodeId runner = graph.successor(id);
    if (const auto fallback = fallbacks.find(runner); fallback != fallbacks.end()) {
      entry = {entry.name, entry.op_type, fallback->second.backend, fallback->second.reason};
    } else if (entry.folded && assignments[runner].backend != nullptr && !graph[runner].as<Reshape>()) {
      entry = {entry.name, entry.op_type, chosen};
    }
  }
  return placement;
}

void add_body(Placement& holder, const std::vector<Placement>& body, const std::string& chosen) {
  for (const Placement& inner : body) {
    // A body's first origin is the holder itself, for the nodes that the file does not spell out.
    if (&inner != body.data()) holder.body.push_back(inner);
    if (inner.backend == chosen) continue;
    holder.backend = inner.backend;
    holder.reason = text("in its body, node '{}' ({}): {}", inner.name, inner.op_type, inner.reason);
  }
}

std::vector<std::vector<std::string>> origin_names(const Graph& graph) {
  std::vector<std::pair<NodeId, int32_t>> links;
  // A fused node is best known by where it began, such as the Conv among its quantizers.
  std::vector<int32_t> seeds(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].origin < 0 || graph[id].stage != Stage::Run) continue;
    const NodeId fused = graph.successor(id);
    links.emplace_back(fused, graph[id].origin);
    if (seeds[fused] < 0 && graph[id].op.index() == graph[fused].op.index()) seeds[fused] = graph[id].origin;
  }
  std::ranges::sort(links);
  links.erase(std::ranges::unique(links).begin(), links.end());
  std::vector<std::vector<std::string>> names(graph.size());
  for (const auto& [id, origin] : links)
    names[id].insert(seeds[id] == origin ? names[id].begin() : names[id].end(), graph.origins()[origin].name);
  return names;
}

void report_fallbacks(const Graph& graph, const std::vector<Assignment>& assignments,
                      const std::string& chosen, const SessionOptions& options) {
  std::map<std::string, std::vector<Fallback>> by_reason;
  for (const Fallback& fallback : find_fallbacks(graph, assignments))
    by_reason[fallback.reason].push_back(fallback);
  std::vector<std::string> complaints;
  for (const auto& [reason, fallbacks] : by_reason) {
    std::string nodes = graph.describe(graph[fallbacks[0].node].origin);
    if (fallbacks.size() > 1) nodes += text(" and {} more", fallbacks.size() - 1);
    complaints.push_back(text("{} cannot run on {}: {}", nodes, chosen, reason));
    if (!options.strict && options.warn)
      options.warn(text("{}; using {} instead", complaints.back(), fallbacks[0].backend));
  }
  if (options.strict && !complaints.empty())
    fail(ErrorKind::Unsupported, "strict: {}", join(complaints, "; "));
}

}  // namespace nybble
