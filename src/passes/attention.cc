// Recognises softmax(q k^T * scale + mask) v.
#include <cmath>

#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

// Below this, adding a score changes nothing, so that replacing and adding are the same.
constexpr double kAbsorbingFill = -1e30;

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
  NodeId mask = kAbsent;
};

// Masks come last, as terms or as replacements.
std::optional<Scores> scores_of(Graph& graph, NodeId id, int masks_left) {
  if (!graph.has_one_use(id)) return {};
  Scores scores;
  scores.product = unscaled(graph, id, scores.scale);
  if (is_plain_float_gemm(graph, scores.product) && graph.has_one_use(scores.product)) return scores;
  if (masks_left == 0) return {};

  auto masked = [&](NodeId inner, auto make_mask) -> std::optional<Scores> {
    auto found = is_broadcast(graph.dims(inner), graph.dims(id)) ? std::nullopt
                                                                 : scores_of(graph, inner, masks_left - 1);
    if (found) found->mask = make_mask(found->mask);
    return found;
  };
  const auto sum = arguments_of(graph, id, Opcode::Add);
  for (size_t i = 0; i < sum.size(); ++i) {
    auto added = [&](NodeId inner) {
      return inner == kAbsent ? sum[1 - i] : apply(graph, Opcode::Add, {inner, sum[1 - i]});
    };
    if (auto found = masked(sum[i], added)) return found;
  }
  const auto choice = arguments_of(graph, id, Opcode::Select);
  for (size_t i = 1; i < choice.size(); ++i) {
    if (!(scalar_value(graph, choice[3 - i]).value_or(0) < kAbsorbingFill)) continue;
    return masked(choice[i], [&](NodeId inner) {
      std::vector<NodeId> arguments(choice.begin(), choice.end());
      arguments[i] = inner == kAbsent ? add_scalar(graph, DType::F32, 0) : inner;
      return apply(graph, Opcode::Select, arguments);
    });
  }
  return {};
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
  for (const int slot : {1, 2}) {
    operands[slot] = unrepeated(graph, operands[slot]);
    if (operands[slot] == kAbsent) return kAbsent;
  }
  const Dim& heads = graph.dims(operands[1])[1];
  return heads.known() && heads == graph.dims(operands[2])[1] ? graph.add(graph[id].op, operands) : kAbsent;
}

NodeId match_attention(Graph& graph, NodeId id) {
  if (!is_plain_float_gemm(graph, id)) return kAbsent;
  const NodeId weights = graph[id].operands[0];
  const auto* softmax = graph[weights].as<Softmax>();
  if (softmax == nullptr || softmax->logarithm || !graph.has_one_use(weights)) return kAbsent;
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
  if (!same_batch || !heads_fit || !graph.dims(k)[1].known() || !std::isfinite(scores->scale)) return kAbsent;

  const NodeId mixed =
      graph.add(Attention{static_cast<float>(scores->scale)}, {q, k, v, lifted(scores->mask), kAbsent});
  const NodeId by_head = transpose(graph, mixed, {0, 2, 1, 3});
  return rank == 4 ? by_head : reshape(graph, by_head, graph.dims(id));
}

}  // namespace nybble
