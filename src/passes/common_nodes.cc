// Computes once what a file computes many times, such as the masks and rotary tables of each layer.
#include <algorithm>
#include <bit>
#include <concepts>
#include <string_view>

#include "passes/rules.h"

namespace nybble {
namespace {

// Files repeat scalars, axes and short tables. Comparing weights would read them all.
constexpr int64_t kLargestComparedConstant = 1024;

bool is_compared_by_value(const Node& node) {
  return node.as<Constant>() && product(node.type.dims).known() <= kLargestComparedConstant;
}

std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.byte_size())};
}

bool is_comparable(const Node& node) {
  return is_compared_by_value(node) ||
         std::visit([]<class T>(const T&) { return std::equality_comparable<T>; }, node.op);
}

uint64_t hash_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  uint64_t hash = node.op.index();
  auto mix = [&](uint64_t value) { hash = (hash ^ value) * 0x9e3779b97f4a7c15 + (hash >> 32); };
  for (NodeId operand : node.operands) mix(operand);
  for (const Dim& size : node.sizes()) mix(size.hash());
  if (is_compared_by_value(node)) mix(std::hash<std::string_view>()(bytes_of(graph.constant(id))));
  return hash;
}

bool are_twins(const Graph& graph, NodeId a, NodeId b) {
  const Node& other = graph[b];
  if (graph[a].op.index() != other.op.index() || graph[a].operands != other.operands ||
      graph[a].type != other.type)
    return false;
  return std::visit(
      [&]<class T>(const T& op) {
        if constexpr (std::equality_comparable<T>) {
          return op == *other.as<T>();
        } else {
          return bytes_of(graph.constant(a)) == bytes_of(graph.constant(b));
        }
      },
      graph[a].op);
}

}  // namespace

void merge_common_nodes(Graph& graph) {
  const std::vector<NodeId> live = graph.live_nodes();
  // An open hash table, since one block for each node would be scattered over the heap.
  std::vector<std::pair<uint64_t, NodeId>> kept(std::bit_ceil(2 * live.size() + 1), {0, kAbsent});
  for (std::span coming = live; !coming.empty(); coming = coming.subspan(1)) {
    graph.prefetch(coming);
    const NodeId id = coming.front();
    if (!is_comparable(graph[id])) continue;
    const uint64_t hash = hash_of(graph, id);
    size_t place = (hash ^ hash >> 32) % kept.size();
    while (kept[place].second != kAbsent &&
           (kept[place].first != hash || !are_twins(graph, id, kept[place].second)))
      place = (place + 1) % kept.size();
    if (kept[place].second == kAbsent) {
      kept[place] = {hash, id};
    } else {
      graph.replace(id, kept[place].second);
    }
  }
}

}  // namespace nybble
