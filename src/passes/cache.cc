#include "passes/cache.h"

#include <map>

#include "base/error.h"
#include "ir/attention.h"
#include "passes/match.h"

namespace nybble {
namespace {

class Caches {
 public:
  Caches(Graph& graph, const Dim& position, int64_t capacity)
      : graph_(graph), capacity_(capacity), position_(add_sizes(graph, DType::I32, {1}, {position})) {}

  // It holds `dtype`, so that widening a float16 cache does not touch the old rows again.
  NodeId cache_for(NodeId present, DType dtype) {
    NodeId& cache = caches_.try_emplace({present, dtype}, kAbsent).first->second;
    if (cache == kAbsent) {
      graph_.set_origin(graph_[present].origin);
      const NodeId rows = cast(graph_, new_rows_of(graph_, present), dtype);
      Dims dims = graph_.dims(rows);
      dims[kLengthAxis] = capacity_;
      const NodeId memory = graph_.add(Input{"cache", {dtype, dims}}, {});
      cache = graph_.add(Append{capacity_, true}, {rows, kept_by(present), memory});
    }
    return cache;
  }

  NodeId attend_in_place(NodeId id) {
    std::vector<NodeId> operands = graph_[id].operands;
    const NodeId keys = present_behind(operands[1]);
    const NodeId values = present_behind(operands[2]);
    const Dims queries = graph_.dims(operands[kAttentionQ]);
    auto is_computed = [&](NodeId mask) { return mask != kAbsent && graph_[mask].stage == Stage::Run; };
    if (keys == kAbsent || values == kAbsent || kept_by(keys) != kept_by(values) ||
        graph_.dims(new_rows_of(graph_, keys))[kLengthAxis] != queries[kLengthAxis] ||
        is_computed(operands[kAttentionBias]) || is_computed(operands[kAttentionMask])) {
      return kAbsent;
    }
    operands[kAttentionK] = cache_for(keys, graph_.dtype(id));
    operands[kAttentionV] = cache_for(values, graph_.dtype(id));
    graph_.set_origin(graph_[id].origin);
    if (operands[kAttentionSpans] == kAbsent) operands[kAttentionSpans] = spans_after(kept_by(keys), queries);
    for (const int slot : {kAttentionBias, kAttentionMask}) {
      NodeId& mask = operands[slot];
      if (mask != kAbsent && graph_.dims(mask)[3] != 1) mask = widened(mask);
    }
    return graph_.add(graph_[id].op, operands);
  }

 private:
  NodeId kept_by(NodeId present) const {
    return graph_[present].as<Append>() ? graph_[present].operands[1] : position_;
  }

  NodeId spans_after(NodeId kept, const Dims& queries) {
    if (!spans_.contains(kept)) {
      const NodeId count = add_sizes(graph_, DType::I32, {}, {queries[kLengthAxis]});
      spans_[kept] =
          attention_spans(graph_, queries[0], kept, apply(graph_, Opcode::Add, {kept, count}), count);
    }
    return spans_.at(kept);
  }

  NodeId present_behind(NodeId id) const {
    const NodeId narrow = first_argument(graph_, id, Opcode::Cast);
    const NodeId present = narrow == kAbsent ? id : narrow;
    return new_rows_of(graph_, present) == kAbsent ? kAbsent : present;
  }

  // To the cache's length, with columns that are never read.
  NodeId widened(NodeId mask) {
    if (!masks_.contains(mask)) {
      Dims rest = graph_.dims(mask);
      rest[3] = capacity_ - rest[3];
      masks_[mask] =
          graph_.add(Concat{3}, {mask, expand(graph_, add_scalar(graph_, graph_.dtype(mask), 0), rest)});
    }
    return masks_.at(mask);
  }

  Graph& graph_;
  int64_t capacity_;
  NodeId position_;
  std::map<std::pair<NodeId, DType>, NodeId> caches_;
  std::map<NodeId, NodeId> masks_, spans_;
};

}  // namespace

NodeId new_rows_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  auto is_past = [&](NodeId operand) { return operand != kAbsent && graph[operand].as<Input>(); };
  if (node.as<Append>())
    return !node.as<Append>()->in_place && is_past(node.operands[2]) ? node.operands[0] : kAbsent;
  const bool joins_rows =
      node.as<Concat>() && node.as<Concat>()->axis == kLengthAxis && node.operands.size() == 2;
  return joins_rows && is_past(node.operands[0]) ? node.operands[1] : kAbsent;
}

void keep_caches_in_place(Graph& graph, std::span<const NodeId> pasts, const Dim& position,
                          int64_t capacity) {
  const std::vector<NodeId> old_inputs(pasts.begin(), pasts.end());
  Caches caches(graph, position, capacity);
  for (const NodeId id : graph.live_nodes()) {
    if (!graph[id].as<Attention>()) continue;
    if (const NodeId attention = caches.attend_in_place(id); attention != kAbsent)
      graph.replace(id, attention);
  }
  for (const NodeId past : old_inputs) {
    while (!graph[past].users.empty()) {
      const NodeId present = graph[past].users[0];
      if (new_rows_of(graph, present) == kAbsent)
        fail(ErrorKind::Unsupported, "{} does more than append to the past",
             graph.describe(graph[present].origin));
      const NodeId cache = caches.cache_for(present, graph.dtype(present));
      graph.replace(present, slice(graph, cache, kLengthAxis, 0, graph.dims(present)[kLengthAxis]));
    }
  }
  graph.remove_unused();
}

}  // namespace nybble
