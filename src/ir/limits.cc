#include "ir/limits.h"

#include <algorithm>

#include "base/error.h"

namespace nybble {
namespace {

constexpr double kGiB = 1 << 30;
constexpr double kOverdraft = 2 * kGiB;  // For tables and masks that are computed from nothing.
constexpr int64_t kBytesForEachStored = 64;

double bytes_of(const Node& node) {
  auto bytes = static_cast<double>(size_of(node.type.dtype));
  for (const Dim& size : node.type.dims) bytes *= static_cast<double>(size.known().value_or(1));
  return bytes;
}

double cost_of(const Node& node) {
  if (node.as<Constant>() || node.as<Reshape>()) return 0;
  const auto* pool = node.as<Pool>();
  return bytes_of(node) * static_cast<double>(pool ? pool->window[0].size * pool->window[1].size : 1);
}

}  // namespace

void check_rank(int64_t rank) {
  if (rank > kMaxRank) fail(ErrorKind::Unsupported, "rank {} is over the limit of {}", rank, kMaxRank);
}

int64_t allowance_earned_by(const Node& node) {
  return node.as<Constant>() ? kBytesForEachStored * static_cast<int64_t>(bytes_of(node)) : 0;
}

int64_t spend_on_folding(const Graph& graph, std::span<const NodeId> nodes, int64_t allowance) {
  double cost = 0;
  for (NodeId id : nodes) cost += cost_of(graph[id]);
  if (cost <= static_cast<double>(allowance) + kOverdraft) return allowance - static_cast<int64_t>(cost);
  const Node& largest = graph[std::ranges::max(nodes, {}, [&](NodeId id) { return cost_of(graph[id]); })];
  fail(ErrorKind::Unsupported,
       "computing the constant {} of {} would take the model over its limit, which is {} GiB and {} times "
       "what is stored",
       to_string(largest.type), graph.describe(largest.origin), kOverdraft / kGiB, kBytesForEachStored);
}

}  // namespace nybble
