// Recognises softmax(q k^T * scale + mask) v.
#include "ir/attention.h"

#include <algorithm>
#include <cmath>

#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

bool is_plain_float_gemm(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<MatMul>() || graph.dtype(node.operands[0]) != DType::F32) return false;
  const int rank = node.type.rank();
  return (rank == 3 || rank == 4) && graph.rank(node.operands[1]) == rank &&
         !node.as<MatMul>()->transposed_weights;
}

// Takes a constant factor off `id` and into `scale`.
NodeId unscaled(const Graph& graph, NodeId id, double& scale) {
  const auto [coefficient, terms] = factors_of(graph, id);
  if (terms.size() != 1) return id;
  scale *= coefficient;
  return terms[0];
}

struct Scores {
  NodeId product = kAbsent;
  double scale = 1;
  double softcap = 0;
  NodeId mask = kAbsent;  // Where it is false, `fill` replaces the score. The bias is added after.
  double fill = 0;
  NodeId bias = kAbsent;
};

// A scaled product, or cap * tanh(that / cap).
std::optional<Scores> unmasked_scores(const Graph& graph, NodeId id) {
  Scores scores;
  scores.product = unscaled(graph, id, scores.scale);
  if (const NodeId ratio = first_argument(graph, scores.product, Tanh); ratio != kAbsent) {
    if (!(scores.scale > 0) || !graph.has_one_use(scores.product) || !graph.has_one_use(ratio)) return {};
    scores.softcap = scores.scale;
    scores.product = unscaled(graph, ratio, scores.scale);
  }
  if (!is_plain_float_gemm(graph, scores.product) || !graph.has_one_use(scores.product)) return {};
  return scores;
}

// Masks come last, as terms or as replacements.
std::optional<Scores> scores_of(Graph& graph, NodeId id, int masks_left) {
  if (!graph.has_one_use(id)) return {};
  if (const auto scores = unmasked_scores(graph, id); scores || masks_left == 0) return scores;

  auto inner_scores = [&](NodeId inner) {
    return is_broadcast(graph.dims(inner), graph.dims(id)) ? std::nullopt
                                                           : scores_of(graph, inner, masks_left - 1);
  };
  auto joined = [&](Opcode opcode, NodeId old, NodeId x) {
    return old == kAbsent ? x : apply(graph, opcode, {old, x});
  };
  const auto sum = arguments_of(graph, id, Add);
  for (size_t i = 0; i < sum.size(); ++i) {
    auto scores = inner_scores(sum[i]);
    if (!scores) continue;
    scores->bias = joined(Add, scores->bias, sum[1 - i]);
    return scores;
  }
  const auto choice = arguments_of(graph, id, Select);
  for (size_t i = 1; i < choice.size(); ++i) {
    const auto fill = scalar_value(graph, choice[3 - i]);
    auto scores = fill ? inner_scores(choice[i]) : std::nullopt;
    if (!scores || (scores->mask != kAbsent && scores->fill != *fill)) continue;
    const NodeId keeps = i == 1 ? choice[0] : apply(graph, Not, {choice[0]});
    scores->mask = joined(And, scores->mask, keeps);
    scores->fill = *fill;
    if (scores->bias != kAbsent)
      scores->bias = apply(graph, Select, {keeps, scores->bias, add_scalar(graph, DType::F32, 0)});
    return scores;
  }
  return {};
}

// The x of Where(IsNaN(x), 0, x), which PyTorch's exporters put after the softmax.
NodeId without_nan_guard(const Graph& graph, NodeId id) {
  const auto choice = arguments_of(graph, id, Select);
  if (choice.empty() || scalar_value(graph, choice[1]) != 0) return kAbsent;
  const auto compared = arguments_of(graph, first_argument(graph, choice[0], Not), Equal);
  const bool is_only_guarded = graph[choice[2]].users.size() == 3 && !graph.is_output(choice[2]);
  return std::ranges::count(compared, choice[2]) == 2 && is_only_guarded ? choice[2] : kAbsent;
}

// [B,G,T,D], if `id` repeats each of its heads several times in a row.
NodeId unrepeated(Graph& graph, NodeId id) {
  if (!graph[id].as<Reshape>()) return kAbsent;
  const Node& repeated = graph[graph[id].operands[0]];
  if (!repeated.as<Copy>() || repeated.type.rank() != 5) return kAbsent;
  const NodeId source = repeated.operands[0];
  const Dims& dims = graph.dims(source);
  for (int axis = 0; axis < 5; ++axis) {
    const Copy::Axis& read = repeated.as<Copy>()->axes[axis];
    const bool is_whole = read.size == dims[axis] && (read.size == 1 || read.step == 1);
    if (read.source != axis || !(axis == 2 ? dims[axis] == 1 : is_whole)) return kAbsent;
  }
  if (graph.dims(id) != Dims{dims[0], dims[1] * repeated.type.dims[2], dims[3], dims[4]}) return kAbsent;
  return reshape(graph, source, {dims[0], dims[1], dims[3], dims[4]});
}

}  // namespace

// Exports repeat keys and values for the query heads that share them, which Attention does for free.
NodeId share_key_heads(Graph& graph, NodeId id) {
  if (!graph[id].as<Attention>()) return kAbsent;
  std::vector<NodeId> operands = graph[id].operands;
  for (const int slot : {kAttentionK, kAttentionV}) {
    operands[slot] = unrepeated(graph, operands[slot]);
    if (operands[slot] == kAbsent) return kAbsent;
  }
  const Dim& heads = graph.dims(operands[kAttentionK])[1];
  const bool heads_agree = heads.known() && heads == graph.dims(operands[kAttentionV])[1];
  return heads_agree ? graph.add(graph[id].op, operands) : kAbsent;
}

NodeId match_attention(Graph& graph, NodeId id) {
  if (!is_plain_float_gemm(graph, id)) return kAbsent;
  if (!graph.has_one_use(graph[id].operands[0])) return kAbsent;
  const NodeId guarded = without_nan_guard(graph, graph[id].operands[0]);
  const NodeId weights = guarded != kAbsent ? guarded : graph[id].operands[0];
  const auto* softmax = graph[weights].as<Softmax>();
  if (softmax == nullptr || softmax->logarithm) return kAbsent;
  auto scores = scores_of(graph, graph[weights].operands[0], 2);
  if (!scores) return kAbsent;

  auto lifted = [&](NodeId x) { return x == kAbsent ? x : with_rank(graph, x, 4); };
  const int rank = graph.rank(id);
  const NodeId q = lifted(unscaled(graph, graph[scores->product].operands[0], scores->scale));
  const NodeId k = lifted(move_axis(graph, unscaled(graph, graph[scores->product].operands[1], scores->scale),
                                    rank - 1, rank - 2));
  const NodeId v = lifted(graph[id].operands[1]);
  auto is_single = [&](NodeId x, int axis) { return graph.dims(x)[axis] == 1; };
  const bool same_batch = is_single(q, 0) == is_single(k, 0) && is_single(k, 0) == is_single(v, 0);
  const bool heads_fit = is_single(k, 1) == is_single(v, 1) && (is_single(k, 1) || !is_single(q, 1));
  const auto scale = static_cast<float>(scores->scale);
  if (!same_batch || !heads_fit || !graph.dims(k)[1].known() || !std::isnormal(scale)) return kAbsent;

  const Attention op{.scale = scale,
                     .softcap = static_cast<float>(scores->softcap),
                     .undefined = guarded != kAbsent ? UndefinedSoftmax::Guarded : UndefinedSoftmax::Nan,
                     .fill = static_cast<float>(scores->fill),
                     .floats = graph[id].as<MatMul>()->floats == graph[scores->product].as<MatMul>()->floats
                                   ? graph[id].as<MatMul>()->floats
                                   : FloatTypes()};
  const NodeId mixed = add_attention(graph, op, {q, k, v, lifted(scores->bias), lifted(scores->mask)});
  const NodeId by_head = transpose(graph, mixed, {0, 2, 1, 3});
  return rank == 4 ? by_head : reshape(graph, by_head, graph.dims(id));
}

}  // namespace nybble
