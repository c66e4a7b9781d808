#include "passes/passes.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/error.h"
#include "ir/routine.h"
#include "passes/channel_norm.h"
#include "passes/decompose.h"
#include "passes/rules.h"
#include "passes/shape_work.h"
#include "passes/storage.h"

namespace nybble {
namespace {

// Added nodes for each one present. Rules that undo each other would otherwise fill the memory.
constexpr int64_t kMaxGrowth = 200;

// Offers each node to the rules, operands first. What a rule adds is offered next, so that one
// sweep carries a rewrite down a whole chain.
void rewrite(Graph& graph, std::initializer_list<Rule> rules) {
  const std::vector<NodeId> live = graph.live_nodes();
  const int64_t node_limit = graph.size() + kMaxGrowth * std::ssize(live);
  std::vector<NodeId> pending;
  for (std::span coming = live; !pending.empty() || !coming.empty();) {
    throw_if_cancelled();
    if (pending.empty()) {
      graph.prefetch(coming);
      pending.push_back(coming.front());
      coming = coming.subspan(1);
    }
    const NodeId id = pending.back();
    pending.pop_back();
    if (graph.is_removed(id)) continue;
    const NodeId first_added = graph.size();
    if (first_added > node_limit)
      fail(ErrorKind::Internal, "rewriting {} does not settle", graph.describe(graph[id].origin));
    graph.set_origin(graph[id].origin);
    for (const Rule& rule : rules) {
      const NodeId replacement = rule(graph, id);
      if (replacement != kAbsent) graph.replace(id, replacement);
      graph.remove_unused(first_added);
      if (replacement != kAbsent) break;
    }
    for (NodeId added = graph.size(); added-- > first_added;) pending.push_back(added);
  }
}

// A constant one is left whole: the host evaluates it directly.
NodeId decompose_conversion(Graph& graph, NodeId id) {
  const bool converts = graph[id].as<QuantizeLinear>() || graph[id].as<DequantizeLinear>();
  return converts && !graph.is_constant(id) ? decompose(graph, id) : kAbsent;
}

void optimize_bodies(Graph& graph, const Target& target) {
  for (NodeId id : graph.live_nodes()) {
    const auto* control = graph[id].as<Control>();
    if (control == nullptr) continue;
    const auto routine = std::make_shared<Routine>(*control->routine);
    for (Body& body : routine->bodies) optimize(body.graph, target);
    graph.set_origin(graph[id].origin);
    graph.replace(id, graph.add(Control{routine, control->length}, graph[id].operands));
  }
}

}  // namespace

void fuse(Graph& graph, const Target& target, ShapeWork shape_work) {
  // Their parts fuse with their neighbours, so they do not wait for the nodes to be placed.
  auto decompose_refused = [&](Graph&, NodeId id) {
    const bool is_refused = uses_dynamic_levels(graph[id]) && !(target.accepts && target.accepts(graph, id));
    return is_refused ? decompose(graph, id) : kAbsent;
  };
  auto join_siblings = [&](Graph&, NodeId id) { return join_sibling_gemms(graph, id, target); };
  auto gate = [&](Graph&, NodeId id) { return gate_weights(graph, id, target); };
  auto chain = [&](Graph&, NodeId id) { return chain_convolutions(graph, id, target); };
  auto planes = [&](Graph&, NodeId id) { return read_planar_input(graph, id, target); };
  optimize_bodies(graph, target);
  rewrite(graph, {spell_out_batch_norm, decompose_refused});
  skip_roundings(graph);
  rewrite(graph,
          {skip_batch_merging, gather_from_whole_table, gather_before_dequantize, scale_by_input_levels});
  merge_common_nodes(graph);
  rewrite(graph, {match_grouped_weights});
  rewrite(graph,
          {merge_views, delay_dequantize, quantize_before_concat, cancel_requantize, match_integer_gemm});
  rewrite(graph,
          {merge_views, match_activation, match_norm, fold_into_norm, match_attention, share_key_heads});
  rewrite(graph, {match_group_norm, fold_into_channel_norm});
  rewrite(graph, {decompose_conversion, keep_weights_narrow});
  merge_common_nodes(graph);
  rewrite(graph, {match_log_softmax, sample_first});
  rewrite(graph, {merge_views, sink_transpose, norm_channels_last, drop_unseen_taps});
  rewrite(graph, {merge_views, fuse_epilogue, read_quantized, write_quantized, fold_into_channel_norm});
  rewrite(graph, {join_siblings, repeat_depthwise_input});
  rewrite(graph, {chain});
  rewrite(graph, {gate, planes});
  if (shape_work == ShapeWork::WhereBest) move_large_shape_work_to_run(graph, target);
  rewrite(graph, {fuse_elementwise});
}

void optimize(Graph& graph, const Target& target) {
  fuse(graph, target, ShapeWork::WhereBest);
  choose_storage(graph, target);
}

}  // namespace nybble
