#include "passes/cache.h"

#include <map>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ir/attention.h"
#include "passes/match.h"

namespace nybble {
namespace {

class Caches {
 public:
  Caches(Graph& graph, const CacheOptions& options) : graph_(graph), options_(options) {}

  NodeId cache_for(NodeId present, DType dtype, int64_t window = 0) {
    NodeId& cache = caches_.try_emplace({present, dtype, window}, kAbsent).first->second;
    if (cache != kAbsent) return cache;
    graph_.set_origin(graph_[present].origin);
    NodeId rows = new_rows_of(graph_, present);
    // Append rounds float32 as it writes.
    if (const NodeId wide = first_argument(graph_, rows, Cast);
        wide != kAbsent && graph_.dtype(wide) == DType::F32 && dtype == graph_.dtype(rows)) {
      rows = wide;
    } else if (dtype != graph_.dtype(rows)) {
      rows = cast(graph_, rows, DType::F32);
    }
    const NodeId kept = moved_back(kept_by(present), window, {1});
    if (window == 0 && !capacity_)
      capacity_ = Dim({Symbol::Kind::AxisOfInput, graph_.size(), kLengthAxis}, "capacity");
    Dims dims = graph_.dims(rows);
    dims[kLengthAxis] = window == 0 ? *capacity_ : sliding_length(window);
    if (dtype == DType::I8) dims[3] = dims[3] + kRowScaleBytes;
    made.push_back({graph_.add(Input{"cache", {dtype, dims}}, {}), window});
    return cache = graph_.add(Append{dims[kLengthAxis], true}, {rows, kept, made.back().input});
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
    const DType dtype = stored_type(keys, values, graph_.dtype(id));
    const int64_t window = sliding_window_of(graph_[id]);
    operands[kAttentionK] = cache_for(keys, dtype, window);
    operands[kAttentionV] = cache_for(values, dtype, window);
    graph_.set_origin(graph_[id].origin);
    if (operands[kAttentionSpans] == kAbsent) operands[kAttentionSpans] = spans_after(kept_by(keys), queries);
    operands[kAttentionSpans] = moved_back(operands[kAttentionSpans], window, {1, 1, 0});
    for (const int slot : {kAttentionBias, kAttentionMask}) {
      NodeId& mask = operands[slot];
      if (mask != kAbsent && graph_.dims(mask)[3] != 1) mask = widened(mask);
    }
    return graph_.add(graph_[id].op, operands);
  }

  std::vector<Cache> made;

 private:
  static int64_t sliding_length(int64_t window) { return round_up(window, kSlide) + 2 * kSlide; }

  int64_t sliding_window_of(const Node& attention) const {
    const int64_t window = std::max<int64_t>(attention.as<Attention>()->left_window, 1);
    const bool has_grids =
        attention.operands[kAttentionBias] != kAbsent || attention.operands[kAttentionMask] != kAbsent;
    return !has_grids && sliding_length(window) < options_.slides_past ? window : 0;
  }

  DType stored_type(NodeId keys, NodeId values, DType computed) const {
    if (computed != DType::F32) return computed;
    const DType dtype = options_.dtype.value_or(graph_.dtype(keys));
    for (const NodeId present : {keys, values}) {
      const Dim& size = graph_.dims(new_rows_of(graph_, present))[3];
      if (dtype == DType::I8 && floor_div(size, 4) * 4 != size)
        fail(ErrorKind::Unsupported, "an int8 cache needs heads whose size is a multiple of 4, not {}",
             size.to_string());
    }
    return dtype;
  }

  // Counts the last axis's `fields` from a sliding cache's first row.
  NodeId moved_back(NodeId counts, int64_t window, Dims fields) {
    if (window == 0) return counts;
    NodeId& moved = moved_.try_emplace({counts, window}, kAbsent).first->second;
    if (moved != kAbsent) return moved;
    for (Dim& field : fields) field = field * first_kept_row(options_.position, window);
    return moved = apply(graph_, Sub, {counts, add_sizes(graph_, DType::I32, {std::ssize(fields)}, fields)});
  }

  NodeId kept_by(NodeId present) {
    if (graph_[present].as<Append>()) return graph_[present].operands[1];
    if (position_ == kAbsent)
      position_ =
          expand(graph_, add_sizes(graph_, DType::I32, {1}, {options_.position}), {graph_.dims(present)[0]});
    return position_;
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
    return new_rows_of(graph_, present) == kAbsent || !is_float(graph_.dtype(present)) ? kAbsent : present;
  }

  // To the cache's length, with columns that are never read.
  NodeId widened(NodeId mask) {
    if (!masks_.contains(mask)) {
      Dims rest = graph_.dims(mask);
      rest[3] = *capacity_ - rest[3];
      masks_[mask] =
          graph_.add(Concat{3}, {mask, expand(graph_, add_scalar(graph_, graph_.dtype(mask), 0), rest)});
    }
    return masks_.at(mask);
  }

  Graph& graph_;
  const CacheOptions& options_;
  std::optional<Dim> capacity_;
  NodeId position_ = kAbsent;
  std::map<std::tuple<NodeId, DType, int64_t>, NodeId> caches_;
  std::map<std::pair<NodeId, int64_t>, NodeId> moved_;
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

std::vector<Cache> keep_caches_in_place(Graph& graph, std::span<const NodeId> pasts,
                                        const CacheOptions& options) {
  const std::vector<NodeId> old_inputs(pasts.begin(), pasts.end());
  Caches caches(graph, options);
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
  return caches.made;
}

}  // namespace nybble
