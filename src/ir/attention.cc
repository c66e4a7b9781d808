#include "ir/attention.h"

#include <cmath>

namespace nybble {
namespace {

NodeId attention_size(Graph& graph, const Dim& size) { return add_sizes(graph, DType::I64, {}, {size}); }

NodeId value_unless(Graph& graph, NodeId condition, NodeId x, double otherwise) {
  return apply(graph, Opcode::Select, {condition, x, add_scalar(graph, graph.dtype(x), otherwise)});
}

// The heads of `a` that share one of `b` become further rows of one product.
NodeId product_by_group(Graph& graph, NodeId a, NodeId b, bool transposed) {
  const Dims dims = graph.dims(a);
  const Dim groups = graph.dims(b)[1];
  const NodeId rows = reshape(graph, a, {dims[0], groups, floor_div(dims[1], groups) * dims[2], dims[3]});
  const NodeId y = add_gemm(graph, MatMul{.transposed_weights = transposed}, rows, b);
  return reshape(graph, y, {dims[0], dims[1], dims[2], graph.dims(y)[3]});
}

// As int64 that broadcasts to [B,1,1,1].
NodeId span_field(Graph& graph, std::span<const NodeId> operands, SpanField field) {
  if (const NodeId spans = operands[kAttentionSpans]; spans != kAbsent)
    return along_axis(graph, cast(graph, slice(graph, spans, 1, int64_t{field}, 1), DType::I64), 0, 4);
  const Dim& queries = graph.dims(operands[kAttentionQ])[2];
  const Dim& keys = graph.dims(operands[kAttentionK])[2];
  return attention_size(graph, field == kSpanPosition ? keys - queries : field == kSpanKeys ? keys : queries);
}

NodeId query_numbers(Graph& graph, std::span<const NodeId> operands) {
  return along_axis(graph, graph.add(Iota{graph.dims(operands[kAttentionQ])[2]}, {}), 2, 4);
}

NodeId is_within_spans(Graph& graph, std::span<const NodeId> operands, NodeId key) {
  return apply(graph, Opcode::And,
               {apply(graph, Opcode::Less, {key, span_field(graph, operands, kSpanKeys)}),
                apply(graph, Opcode::Less,
                      {query_numbers(graph, operands), span_field(graph, operands, kSpanQueries)})});
}

NodeId seen_keys(Graph& graph, const Attention& op, std::span<const NodeId> operands) {
  const NodeId key = graph.add(Iota{graph.dims(operands[kAttentionK])[2]}, {});
  const NodeId position =
      apply(graph, Opcode::Add, {query_numbers(graph, operands), span_field(graph, operands, kSpanPosition)});
  auto moved = [&](int64_t by) { return apply(graph, Opcode::Add, position, static_cast<double>(by)); };
  std::vector<NodeId> conditions = {apply(graph, Opcode::LessOrEqual, {moved(-op.left_window), key}),
                                    apply(graph, Opcode::LessOrEqual, {key, moved(op.right_window)})};
  if (!op.fill && operands[kAttentionMask] != kAbsent) conditions.push_back(operands[kAttentionMask]);
  if (!op.fill && operands[kAttentionBias] != kAbsent) {
    const NodeId hides = apply(graph, Opcode::Equal, operands[kAttentionBias], -HUGE_VAL);
    conditions.push_back(apply(graph, Opcode::Not, {hides}));
  }
  NodeId seen = is_within_spans(graph, operands, key);
  for (const NodeId condition : conditions) seen = apply(graph, Opcode::And, {seen, condition});
  return seen;
}

NodeId weights_of(Graph& graph, const Attention& op, std::span<const NodeId> operands, NodeId scores) {
  const Dims dims = graph.dims(scores);
  if (const NodeId sinks = operands[kAttentionSinks]; sinks != kAbsent) {
    const NodeId column = expand(graph, along_axis(graph, sinks, 1, 4), {dims[0], dims[1], dims[2], 1});
    scores = graph.add(Concat{3}, {scores, column});
  }
  const NodeId weights = slice(graph, graph.add(Softmax{}, {scores}), 3, 0, dims[3]);
  if (op.undefined == UndefinedSoftmax::Guarded)
    return value_unless(graph, apply(graph, Opcode::Equal, {weights, weights}), weights, 0);
  const NodeId is_blind = apply(graph, Opcode::Equal, reduce(graph, Reduction::Max, scores, {3}), -HUGE_VAL);
  const NodeId stays = op.undefined == UndefinedSoftmax::Nan
                           ? is_within_spans(graph, operands, attention_size(graph, 0))
                           : apply(graph, Opcode::Not, {is_blind});
  return value_unless(graph, stays, weights, 0);
}

}  // namespace

NodeId add_attention(Graph& graph, const Attention& op, std::vector<NodeId> operands) {
  operands.resize(kAttentionOperandCount, kAbsent);
  return graph.add(op, std::move(operands));
}

// A Concat of so few integers would be taken for a list of sizes, and read back from the device.
NodeId attention_spans(Graph& graph, const Dim& batch, NodeId position, NodeId keys, NodeId queries) {
  const NodeId field = graph.add(Iota{int64_t{kSpanFields}}, {});
  auto column = [&](NodeId x) { return along_axis(graph, cast(graph, x, DType::I64), 0, 2); };
  auto place = [&](SpanField which, NodeId x, NodeId others) {
    return apply(graph, Opcode::Select,
                 {apply(graph, Opcode::Equal, field, static_cast<double>(which)), column(x), others});
  };
  const NodeId spans = place(kSpanPosition, position, place(kSpanKeys, keys, column(queries)));
  return expand(graph, cast(graph, spans, DType::I32), {batch, int64_t{kSpanFields}});
}

AttentionMatrices attention_matrices(Graph& graph, const Attention& op, std::span<const NodeId> operands) {
  const bool shrinks =
      std::abs(op.scale) <= 1;  // Then it comes first, so that the product does not overflow.
  const NodeId q = apply(graph, Opcode::Mul, operands[kAttentionQ], shrinks ? op.scale : 1);
  const NodeId scaled = apply(graph, Opcode::Mul, product_by_group(graph, q, operands[kAttentionK], true),
                              shrinks ? 1 : op.scale);
  NodeId capped = scaled;
  if (op.softcap > 0) {
    capped = apply(graph, Opcode::Tanh, {apply(graph, Opcode::Div, scaled, op.softcap)});
    capped = apply(graph, Opcode::Mul, capped, op.softcap);
  }
  NodeId biased = capped;
  if (op.fill && operands[kAttentionMask] != kAbsent)
    biased = value_unless(graph, operands[kAttentionMask], biased, *op.fill);
  if (operands[kAttentionBias] != kAbsent)
    biased = apply(graph, Opcode::Add, {biased, operands[kAttentionBias]});
  const NodeId seen = expand(graph, seen_keys(graph, op, operands), graph.dims(scaled));
  biased = value_unless(graph, seen, biased, -HUGE_VAL);
  return {scaled, capped, biased, weights_of(graph, op, operands, biased), seen};
}

// A weight of zero does not stop a value that is not finite, so those are counted apart.
NodeId decompose_attention(Graph& graph, const Attention& op, std::span<const NodeId> operands) {
  const AttentionMatrices matrices = attention_matrices(graph, op, operands);
  const NodeId v = operands[kAttentionV];
  const NodeId is_finite = apply(graph, Opcode::Less, apply(graph, Opcode::Abs, {v}), HUGE_VAL);
  NodeId y = product_by_group(graph, matrices.weights, value_unless(graph, is_finite, v, 0), false);
  const NodeId has_weight =
      apply(graph, Opcode::Less, {add_scalar(graph, graph.dtype(v), 0), matrices.weights});
  const NodeId is_weightless =
      apply(graph, Opcode::And, {matrices.seen, apply(graph, Opcode::Not, {has_weight})});
  // Adds `term` wherever one of `keys` has a value that is not `ordinary`.
  auto add_where = [&](NodeId keys, NodeId ordinary, double term) {
    const NodeId count =
        product_by_group(graph, cast(graph, keys, graph.dtype(v)),
                         cast(graph, apply(graph, Opcode::Not, {ordinary}), graph.dtype(v)), false);
    y = apply(graph, Opcode::Select,
              {apply(graph, Opcode::Equal, count, 0), y, apply(graph, Opcode::Add, y, term)});
  };
  add_where(has_weight, apply(graph, Opcode::Less, v, HUGE_VAL), HUGE_VAL);
  add_where(has_weight, apply(graph, Opcode::Less, apply(graph, Opcode::Neg, {v}), HUGE_VAL), -HUGE_VAL);
  add_where(is_weightless, is_finite, NAN);
  return transpose(graph, y, {0, 2, 1, 3});
}

}  // namespace nybble
