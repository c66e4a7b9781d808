#include <cmath>
#include <utility>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// [B,S,H*D] as [B,S,H,D].
Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1)
    fail(ErrorKind::InvalidModel, "cannot split {} into {} heads", to_string(x.dims()), heads);
  return x.reshape({x.dims()[0], x.dims()[1], heads, floor_div(x.dims()[2], heads)});
}

Value swap_heads_and_tokens(Value x) { return x.transpose({0, 2, 1, 3}); }
Value by_head(Value x, int64_t heads) {
  return x.rank() == 4 ? x : swap_heads_and_tokens(split_heads(x, heads));
}
Value merge_heads(Value x) { return x.reshape({x.dims()[0], x.dims()[1], x.dims()[2] * x.dims()[3]}); }

// Attention on q, k and v of the form [B,H,S,D], in float32.
class Scoring {
 public:
  Scoring(const Lowering& node, Value q, Value k, Value v)
      : graph_(node.graph()),
        q_(q.widened()),
        k_(k.widened()),
        v_(v.widened()),
        scale_(node.real("scale", 0)),
        cap_(node.real("softcap", 0)) {
    if (scale_ == 0)
      scale_ = static_cast<float>(1 / std::sqrt(fixed(graph_, q.dims()[3], "the size of a head")));
  }

  Value query_positions() const { return iota(graph_, q_.dims()[2]).along_axis(2, 4); }
  Value key_positions() const { return iota(graph_, k_.dims()[2]); }

  void add_bias(Value bias) { mask_ = mask_ ? *mask_ + bias.cast(q_.dtype()) : bias.cast(q_.dtype()); }
  void hide_unless(Value seen, double fill = -HUGE_VAL) {
    add_bias(select(seen, q_.scalar(0), q_.scalar(fill)));
  }

  // Query s sees the keys up to s + past.
  void make_causal(const Dim& past) {
    causal_ = cap_ == 0 && past + q_.dims()[2] == k_.dims()[2];
    if (!causal_)
      hide_unless(key_positions().apply(LessOrEqual, query_positions() + size_scalar(graph_, past)));
  }

  // In sequence b, query s sees the keys up to s + kept[b].
  void make_causal(Value kept) {
    causal_ = cap_ == 0;
    kept_ = kept.id();
    if (!causal_)
      hide_unless(
          key_positions().apply(LessOrEqual, query_positions() + kept.cast(DType::I64).along_axis(0, 4)));
  }

  // The scores: 0 as multiplied, 1 capped, 2 masked, 3 after the softmax.
  Value scores(int64_t stage) const {
    Value result = by_group(q_, k_, true) * scale_;
    if (stage >= 1 && cap_ != 0) result = (result / cap_).apply(Tanh) * cap_;
    if (stage >= 2 && mask_) result = result + *mask_;
    if (stage >= 2 && causal_) {
      const Value last_seen = query_positions() + size_scalar(graph_, k_.dims()[2] - q_.dims()[2]);
      result = select(last_seen < key_positions(), result.scalar(-HUGE_VAL), result);
    }
    return stage >= 3 ? softmax(result, 3) : result;
  }

  // [B,S,H,E]
  Value result() const {
    if (cap_ != 0) return swap_heads_and_tokens(by_group(scores(3), v_, false));
    const NodeId mask =
        mask_ ? align_to(graph_, mask_->id(), {q_.dims()[0], q_.dims()[1], q_.dims()[2], k_.dims()[2]})
              : kAbsent;
    return {graph_, graph_.add(Attention{scale_, causal_}, {q_.id(), k_.id(), v_.id(), mask, kept_})};
  }

 private:
  // The heads of `a` that share one of `b` become further rows of one product.
  static Value by_group(Value a, Value b, bool transposed) {
    const Dims& dims = a.dims();
    const Value rows = a.reshape({dims[0], b.dims()[1], floor_div(dims[1], b.dims()[1]) * dims[2], dims[3]});
    const Value y = matrix_product(rows, b, {.transposed_weights = transposed});
    return y.reshape({dims[0], dims[1], dims[2], y.dims()[3]});
  }

  Graph& graph_;
  Value q_, k_, v_;
  float scale_;
  float cap_;
  std::optional<Value> mask_;
  bool causal_ = false;
  NodeId kept_ = kAbsent;
};

// Joins the past in input `i` to `x`, and returns that as output `slot` too.
Value with_past(Lowering& node, Value x, size_t i, size_t slot) {
  if (node.has(i)) x = concat({node.input_of_rank(i, 4), x}, 2);
  node.output(slot, x);
  return x;
}

void lower_attention(Lowering& node) {
  node.ignore({"qk_matmul_output_mode", "softmax_precision"});
  const Value given = node.float_input(0);
  const Value new_keys = by_head(node.input(1), node.integer("kv_num_heads", 0));
  const Value k = with_past(node, new_keys, 4, 1);
  const Value v = with_past(node, by_head(node.input(2), node.integer("kv_num_heads", 0)), 5, 2);
  Scoring scoring(node, by_head(given, node.integer("q_num_heads", 0)), k, v);
  if (node.has(3)) {
    Value mask = node.input(3, 1);
    const bool is_bool = mask.dtype() == DType::Bool;
    if (node.opset() >= 24)
      mask = mask.pad(mask.rank() - 1, 0, max(k.dims()[2] - mask.dims().back(), 0),
                      mask.scalar(is_bool ? 0 : -HUGE_VAL));
    is_bool ? scoring.hide_unless(mask) : scoring.add_bias(mask);
  }
  if (node.has(6)) scoring.hide_unless(scoring.key_positions() < node.input(6).along_axis(0, 4));
  if (node.flag("is_causal")) scoring.make_causal(k.dims()[2] - new_keys.dims()[2]);
  const Value y = scoring.result().cast(given.dtype());
  node.output(given.rank() == 3 ? merge_heads(y) : swap_heads_and_tokens(y));
  if (node.wants(3))
    node.output(3, scoring.scores(node.integer("qk_matmul_output_mode", 0)).cast(given.dtype()));
}

// What ONNX Runtime's Attention and MultiHeadAttention do once they have q, k and v.
void output_masked_attention(Lowering& node, Value q, Value k, Value v, size_t mask_slot) {
  node.ignore({"mask_filter_value"});
  Scoring scoring(node, q, k, v);
  if (node.has(mask_slot)) {
    const Value mask = node.input(mask_slot).cast(DType::I64);
    if (mask.rank() == 0 || mask.rank() > 3)
      fail(ErrorKind::Unsupported, "a mask of rank {} is not supported", mask.rank());
    if (mask.rank() == 1)
      node.graph().require(Condition::Kind::Equal, mask.dims()[0], q.dims()[0],
                           "the numbers of mask lengths and of sequences");
    const Value seen = mask.rank() == 1
                           ? scoring.key_positions() < mask.along_axis(0, 4)
                           : mask.scalar(0) < (mask.rank() == 2 ? mask.unsqueeze(1) : mask).unsqueeze(1);
    scoring.hide_unless(seen, node.real("mask_filter_value", -10000));
  }
  if (node.has(5)) scoring.add_bias(node.input(5));
  if (node.flag("unidirectional")) scoring.make_causal(k.dims()[2] - q.dims()[2]);
  node.output(merge_heads(scoring.result()).cast(node.input(0).dtype()));
}

void lower_projected_attention(Lowering& node) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    fail(ErrorKind::Unsupported, "do_rotary and shared buffers are not supported");
  const int64_t heads = node.integer("num_heads");
  Value packed = matrix_product(node.input_of_rank(0, 3).widened(), node.input_of_rank(1, 2).widened());
  if (node.has(2)) packed = packed + node.input(2).widened();
  Dims widths = to_dims(node.integers("qkv_hidden_sizes"));
  if (widths.size() != 3) widths.assign(3, floor_div(packed.dims()[2], 3));
  const Value q = by_head(packed.slice(2, 0, widths[0]), heads);
  Value k = by_head(packed.slice(2, widths[0], widths[1]), heads);
  Value v = by_head(packed.slice(2, widths[0] + widths[1], widths[2]), heads);
  if (node.has(4)) {
    k = concat({node.input_of_rank(4, 5).pick(0, 0).widened(), k}, 2);
    v = concat({node.input(4).pick(0, 1).widened(), v}, 2);
  }
  if (node.wants(1)) node.output(1, stack({k, v}, 0).cast(node.input(0).dtype()));
  output_masked_attention(node, q, k, v, 3);
}

void lower_multi_head_attention(Lowering& node) {
  if (!node.has(1) || !node.has(2) || node.has(8) || node.has(9))
    fail(ErrorKind::Unsupported, "packed inputs and shared buffers are not supported");
  std::vector<Value> parts;
  Dim bias_start = 0;
  for (size_t i = 0; i < 3; ++i) {
    Value x = node.float_input(i, 3);
    if (node.has(3) && x.rank() == 3)
      x = x +
          node.input_of_rank(3, 1).slice(0, std::exchange(bias_start, bias_start + x.dims()[2]), x.dims()[2]);
    parts.push_back(by_head(x, node.integer("num_heads")));
  }
  output_masked_attention(node, parts[0], with_past(node, parts[1], 6, 1), with_past(node, parts[2], 7, 2),
                          4);
}

void lower_group_query_attention(Lowering& node) {
  Graph& graph = node.graph();
  if (node.integer("smooth_softmax", 0) == 1 || node.has(11) || node.has(12) || node.has(14)) {
    fail(ErrorKind::Unsupported,
         "smooth softmax, head sinks, quantized caches and fused norms are not supported");
  }
  const int64_t heads = node.integer("num_heads");
  const int64_t key_heads = node.integer("kv_num_heads");
  const Value first =
      split_heads(node.float_input(0), node.has(1) ? heads : *(Dim(key_heads) * 2 + heads).known());
  Value q = first.slice(2, 0, heads);
  Value k = node.has(1) ? split_heads(node.input(1), key_heads) : first.slice(2, heads, key_heads);
  const Value v =
      node.has(1) ? split_heads(node.input(2), key_heads) : first.slice(2, heads + key_heads, key_heads);

  const Dim& batch = q.dims()[0];
  const Dim& tokens = q.dims()[1];
  const Dim total = node.size(6);
  const Value lengths = node.input(5).cast(DType::I64).reshape({batch, 1}) + 1;
  const Dim past_length = node.has(3) ? node.input_of_rank(3, 4).dims()[2] : 0;
  graph.require(Condition::Kind::AtMost, tokens, total, "total_sequence_length");
  // A first prompt has no past, and may be padded on the right.
  const Value claimed =
      (lengths - size_scalar(graph, tokens)).apply(Max, 0) * size_scalar(graph, 1 - is_equal(total, tokens));
  // Looking it up makes it an error to claim more rows than there are, or fewer than none.
  const Dim choices = min(past_length, total - tokens) + 1;
  const Value past =
      iota(graph, choices).gather(0, select(lengths < 0, lengths - size_scalar(graph, choices), claimed));
  const Value positions = past + iota(graph, tokens);
  node.ignore({"rotary_interleaved"});
  if (node.flag("do_rotary")) {
    const Value cos = node.input_of_rank(7, 2).gather(0, node.has(9) ? node.input(9) : positions).widened();
    const Value sin = node.input_of_rank(8, 2).gather(0, node.has(9) ? node.input(9) : positions).widened();
    auto rotated = [&](Value x) {
      return rotate(x.widened(), cos, sin, node.flag("rotary_interleaved")).cast(v.dtype());
    };
    if (node.has(1)) {
      q = rotated(q);
      k = rotated(k);
    } else {
      const Value both = rotated(first.slice(2, 0, heads + key_heads));
      q = both.slice(2, 0, heads);
      k = both.slice(2, heads, key_heads);
    }
  }
  const Value kept = past.reshape({batch}).cast(DType::I32);
  auto present = [&](Value rows, size_t past_slot, size_t output_slot) {
    const NodeId old_rows = node.has(past_slot) ? node.input(past_slot).id() : kAbsent;
    const Value cache(graph, graph.add(Append{max(total, past_length)},
                                       {swap_heads_and_tokens(rows).id(), kept.id(), old_rows}));
    node.output(output_slot, cache);
    return cache.slice(2, 0, total);
  };

  Scoring scoring(node, swap_heads_and_tokens(q), present(k, 3, 1), present(v, 4, 2));
  scoring.make_causal(kept);
  if (const int64_t window = node.integer("local_window_size", -1); window > 0) {
    const Value age = positions.reshape({batch, 1, tokens, 1}) - scoring.key_positions();
    scoring.hide_unless(age < static_cast<double>(window));
  }
  if (node.has(10)) scoring.add_bias(node.input(10));
  node.output(merge_heads(scoring.result()).cast(v.dtype()));
}

}  // namespace

void add_attention_lowerings(Lowerings& table) {
  table["Attention"] = lower_attention;
  table["com.microsoft.Attention"] = lower_projected_attention;
  table["com.microsoft.MultiHeadAttention"] = lower_multi_head_attention;
  table["com.microsoft.GroupQueryAttention"] = lower_group_query_attention;
}

}  // namespace nybble::onnx
