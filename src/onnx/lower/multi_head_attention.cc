// ONNX Runtime's Attention, MultiHeadAttention and DecoderMaskedMultiHeadAttention.
#include <array>
#include <cfloat>
#include <cmath>
#include <utility>

#include "onnx/lower/attention.h"

namespace nybble::onnx {
namespace {

constexpr float kDefaultFilter = -10000;

std::optional<Value> input_if_given(const Lowering& node, size_t i) {
  return node.has(i) ? std::optional(node.input(i)) : std::nullopt;
}

// The keys that `mask` leaves, as bool [B,1,1,T] or [B,1,S,T].
Value unpadded_keys(Value mask, const Dims& scores) {
  Graph& graph = mask.graph();
  const Dim& batch = scores[0];
  if (mask.rank() == 0 || mask.rank() > 4)
    fail(ErrorKind::InvalidModel, "the mask has rank {}, but needs 1 to 4", mask.rank());
  mask = mask.cast(DType::I32);
  if (mask.rank() == 1) {
    // Ends come first. Starts may follow, or else running sums that say nothing more.
    const Dim& length = mask.dims()[0];
    const Dim has_starts = is_equal(length, batch * 2);
    graph.require(Condition::Kind::Equal, length,
                  batch + batch * has_starts + (batch * 2 + 2) * is_equal(length, batch * 3 + 2),
                  "the mask's length and one that fits the batch");
    const Value key = iota(graph, scores[3]).cast(DType::I32);
    const Value before_end = key < mask.slice(0, 0, batch).along_axis(0, 4);
    if (has_starts == 0) return before_end;
    const Value starts =
        mask.slice(0, batch * has_starts, batch) * size_scalar(graph, has_starts).cast(DType::I32);
    return before_end.apply(And, starts.along_axis(0, 4).apply(LessOrEqual, key));
  }
  if (mask.rank() == 4) {  // Megatron's covers the longest sequence.
    graph.require(Condition::Kind::AtMost, scores[2], scores[3], "the number of keys");
    for (const int axis : {2, 3})
      graph.require(Condition::Kind::AtMost, scores[3], mask.dims()[axis], "the size of the mask");
    mask = mask.slice(2, scores[3] - scores[2], scores[2]).slice(3, 0, scores[3]);
  }
  while (mask.rank() < 4) mask = mask.unsqueeze(1);
  return {graph, align_to(graph, (mask.scalar(0) < mask).id(), scores)};
}

// All that follows the projections and the cache, on q, k and v of the form [B,H,S,D].
class PaddedAttention {
 public:
  PaddedAttention(const Lowering& node, const std::array<Value, 3>& qkv, const Dim& past,
                  std::optional<Value> mask, std::optional<Value> bias)
      : graph_(node.graph()),
        qkv_(qkv),
        scores_{qkv[0].dims()[0], qkv[0].dims()[1], qkv[0].dims()[2], qkv[1].dims()[2]},
        past_(past),
        scale_(scale_or_default(node, qkv[0].dims()[3])),
        filter_(node.real("mask_filter_value", kDefaultFilter)),
        causal_(node.flag("unidirectional")) {
    if (mask) seen_ = unpadded_keys(*mask, scores_);
    if (bias) bias_ = Value(graph_, align_to(graph_, bias->id(), scores_));
  }

  // [B,S,H*E]. Even a causal node lets its last query see every key, however many there are.
  Value result() const {
    const Dim& queries = scores_[2];
    if (!causal_ || past_ + queries == scores_[3]) return merge_heads(attend(0, queries, causal_));
    const Dim earlier = max(queries - 1, 0);
    return merge_heads(concat({attend(0, earlier, true), attend(earlier, queries - earlier, false)}, 1));
  }

  // Before the softmax.
  Value scores() const {
    const Value scaled = Scoring(qkv_[0], qkv_[1], qkv_[2], {scale_}).matrix(&AttentionMatrices::scaled);
    Value added = seen_ ? select(*seen_, scaled.scalar(0), scaled.scalar(filter_)) : scaled.scalar(0);
    if (causal_) {
      const Value query = iota(graph_, scores_[2]).along_axis(2, 4);
      const Value is_later = (query + size_scalar(graph_, past_)) < iota(graph_, scores_[3]);
      added = select(is_later.apply(And, query < size_scalar(graph_, scores_[2] - 1)),
                     scaled.scalar(-FLT_MAX), added);
    }
    return scaled + (bias_ ? added + bias_->cast(scaled.dtype()) : added);
  }

 private:
  // The filter is added to a padded key's score. One as low as the default hides the key, except from a
  // query that has only such keys to choose from.
  Value attend(const Dim& first, const Dim& count, bool causal) const {
    auto own_rows = [&](Value x) {
      return x.dims()[2] == 1 || count == scores_[2] ? x : x.slice(2, first, count);
    };
    Scoring scoring(qkv_[0].slice(2, first, count), qkv_[1], qkv_[2],
                    {.scale = scale_,
                     .right_window = causal ? 0 : Attention::kUnbounded,
                     .undefined = UndefinedSoftmax::Nan});
    scoring.place(past_ + first);
    if (bias_) scoring.add_bias(own_rows(*bias_));
    if (!seen_) return scoring.result();

    const Value seen = own_rows(*seen_);
    Value filter(graph_, add_scalar(graph_, DType::F32, filter_));
    if (filter_ <= kDefaultFilter) {
      const Value key = iota(graph_, scores_[3]).cast(DType::I32);
      const Value none = key.scalar(Attention::kUnbounded);
      const Value first_seen = select(seen, key, none).reduce(Reduction::Min, {3});
      const Value position = size_scalar(graph_, past_ + first).cast(DType::I32);
      if (causal && seen.dims()[2] == 1)
        return attend_left_padded(scoring, seen, first_seen, position, count);
      const Value reach =
          causal ? iota(graph_, count).cast(DType::I32).along_axis(2, 4) + position : none - 1;
      filter = select(reach < first_seen, filter, filter.scalar(-HUGE_VAL));
    }
    scoring.add_bias(select(seen, filter.scalar(0), filter));
    return scoring.result();
  }

  // The queries before the first real key get a node of their own, so that no mask needs a row for each.
  Value attend_left_padded(Scoring real, Value seen, Value first_seen, Value position,
                           const Dim& count) const {
    Scoring padding = real;
    padding.add_bias({graph_, add_scalar(graph_, DType::F32, filter_)});
    // ONNX Runtime gives later keys the lowest score, with which such a filter ties.
    if (filter_ == -FLT_MAX) padding.op.right_window = Attention::kUnbounded;
    padding.place(position, size_scalar(graph_, scores_[3]),
                  (first_seen - position).apply(Min, size_scalar(graph_, count).cast(DType::I32)));
    real.op.undefined = UndefinedSoftmax::Zeros;
    real.hide_unless(seen);
    return real.result() + padding.result();
  }

  Graph& graph_;
  std::array<Value, 3> qkv_;
  Dims scores_;
  Dim past_;
  float scale_, filter_;
  bool causal_;
  std::optional<Value> seen_, bias_;
};

struct JoinedRows {
  Value present;
  Value attended;
};

// With a `length`, the past is a buffer of which that many rows are in use. With `beams` [B/W,W,rows],
// each of those rows is read from the one of its W neighbouring sequences that is named there.
JoinedRows join_rows(Value past, Value rows, const std::optional<Dim>& length, std::optional<Value> beams) {
  Graph& graph = past.graph();
  if (!length) {
    const Value present = concat({past, rows}, 2);
    return {present, present};
  }
  const Dim total = *length + rows.dims()[2];
  graph.require(Condition::Kind::AtMost, 0, *length, "past_sequence_length");
  graph.require(Condition::Kind::AtMost, total, past.dims()[2], "the length of the past's buffer");
  const Value used = past.slice(2, 0, *length);
  const Value present = concat({used, rows, past.slice(2, total, past.dims()[2] - total)}, 2);
  if (!beams) return {present, present.slice(2, 0, total)};

  if (beams->rank() != 3)
    fail(ErrorKind::InvalidModel, "cache_indirection has rank {}, not 3", beams->rank());
  graph.require(Condition::Kind::AtMost, *length, beams->dims()[2], "the length of cache_indirection");
  const Dims by_beam = {beams->dims()[0], beams->dims()[1], used.dims()[1], *length, used.dims()[3]};
  const Value sources = beams->slice(2, 0, *length).unsqueeze(2).unsqueeze(4).expand(by_beam);
  return {present,
          concat({gather_elements(used.reshape(by_beam), sources, 1).reshape(used.dims()), rows}, 2)};
}

void lower_projected_attention(Lowering& node) {
  if (node.flag("do_rotary")) fail(ErrorKind::Unsupported, "do_rotary is not supported");
  node.ignore({"rotary_embedding_dim"});  // It means nothing without do_rotary.
  const int64_t heads = node.integer("num_heads");
  const Value x = node.input_of_rank(0, 3);
  Value packed = matrix_product(x.widened(), node.input_of_rank(1, 2).widened());
  if (node.has(2)) packed = packed + node.input(2).widened();
  const std::vector<int64_t> sizes = node.integers("qkv_hidden_sizes");
  if (!sizes.empty() && (sizes.size() != 3 || std::ranges::min(sizes) < 1))
    fail(ErrorKind::InvalidModel, "qkv_hidden_sizes must be three positive numbers");
  const Dims widths = sizes.empty() ? Dims(3, floor_div(packed.dims()[2], 3)) : to_dims(sizes);
  node.graph().require(Condition::Kind::Equal, packed.dims()[2], widths[0] + widths[1] + widths[2],
                       "the weights' columns and the three hidden sizes");
  std::array qkv = {by_head(packed.slice(2, 0, widths[0]), heads),
                    by_head(packed.slice(2, widths[0], widths[1]), heads),
                    by_head(packed.slice(2, widths[0] + widths[1], widths[2]), heads)};
  std::vector presents = {qkv[1], qkv[2]};
  const bool shares_buffer = node.flag("past_present_share_buffer");
  const std::optional<Dim> length = shares_buffer ? std::optional(node.size(6)) : std::nullopt;
  node.ignore_input(6);  // Without a buffer, the past's shape says the same.
  if (node.has(4)) {
    const Value past = node.input_of_rank(4, 5).widened();
    node.graph().require(Condition::Kind::Equal, past.dims()[0], 2, "the parts of the past and a pair");
    for (const int i : {0, 1}) {
      const JoinedRows joined = join_rows(past.pick(0, i), qkv[1 + i], length, {});
      presents[i] = joined.present;
      qkv[1 + i] = joined.attended;
    }
  }
  if (node.wants(1)) node.output(1, stack(presents, 0).cast(x.dtype()));
  const PaddedAttention attention(node, qkv, qkv[1].dims()[2] - x.dims()[1], input_if_given(node, 3),
                                  input_if_given(node, 5));
  node.output(attention.result().cast(x.dtype()));
}

// The first three inputs, each as [B,S,H*D], or as [B,H,S,D] if it comes so.
std::array<Value, 3> unpacked_inputs(const Lowering& node) {
  const Value q = node.float_input(0, 3);
  auto part = [&](Value packed, int64_t i, int64_t count) {
    if (packed.rank() == 3) return split_heads(packed, count).pick(2, i);
    if (packed.rank() != 5)
      fail(ErrorKind::InvalidModel, "a packed input has rank {}, but needs 3 or 5", packed.rank());
    node.graph().require(Condition::Kind::Equal, packed.dims()[3], count, "the packed and expected parts");
    return merge_heads(packed.pick(3, i));
  };
  if (!node.has(1) && !node.has(2)) return {part(q, 0, 3), part(q, 1, 3), part(q, 2, 3)};
  if (!node.has(2)) return {q, part(node.input_of_rank(1, 5), 0, 2), part(node.input(1), 1, 2)};
  return {q, node.float_input(1, 3), node.float_input(2, 3)};
}

struct MultiHeadSlots {
  size_t projection_bias, mask, bias, past_key, past_length, beams;
};

void lower_multi_head_attention(Lowering& node, const MultiHeadSlots& slots, bool shares_buffer) {
  Graph& graph = node.graph();
  std::array<Value, 3> qkv = unpacked_inputs(node);
  Dim bias_start = 0;
  for (Value& x : qkv) {
    if (node.has(slots.projection_bias) && x.rank() == 3) {
      const Value bias = node.input_of_rank(slots.projection_bias, 1);
      const Dim start = std::exchange(bias_start, bias_start + x.dims()[2]);
      graph.require(Condition::Kind::AtMost, bias_start, bias.dims()[0], "the length of the bias");
      x = x + bias.slice(0, start, x.dims()[2]);
    }
    x = by_head(x, node.integer("num_heads"));
  }
  const Dim new_keys = qkv[1].dims()[2];
  const std::optional<Value> beams = input_if_given(node, slots.beams);
  const bool has_past = node.has(slots.past_key) || node.has(slots.past_key + 1);
  const std::optional<Dim> length =
      has_past && shares_buffer ? std::optional(node.size(slots.past_length)) : std::nullopt;
  node.ignore_input(slots.past_length);  // Without a buffer, the keys' shapes say the same.
  if (has_past && beams && !length) fail(ErrorKind::InvalidModel, "cache_indirection needs a shared buffer");
  for (const size_t i : {0, 1}) {
    Value& rows = qkv[1 + i];
    const JoinedRows joined = has_past
                                  ? join_rows(node.input_of_rank(slots.past_key + i, 4), rows, length, beams)
                                  : JoinedRows{rows, rows};
    node.output(1 + i, joined.present);
    rows = joined.attended;
  }

  const Dim keys = qkv[1].dims()[2];
  auto used_columns = [&](std::optional<Value> x) {  // Beside a buffer, it may be as long.
    if (!x || !length || x->rank() < 2) return x;
    graph.require(Condition::Kind::AtMost, keys, x->dims().back(), "the columns of a mask or a bias");
    return std::optional(x->slice(x->rank() - 1, 0, keys));
  };
  const PaddedAttention attention(node, qkv, keys - new_keys, used_columns(input_if_given(node, slots.mask)),
                                  used_columns(input_if_given(node, slots.bias)));
  node.output(attention.result().cast(qkv[0].dtype()));
  if (node.wants(3)) node.output(3, attention.scores().cast(qkv[0].dtype()));
}

}  // namespace

void add_multi_head_attention_lowerings(Lowerings& table) {
  table["com.microsoft.Attention"] = lower_projected_attention;
  table["com.microsoft.MultiHeadAttention"] = [](Lowering& node) {
    lower_multi_head_attention(
        node, {.projection_bias = 3, .mask = 4, .bias = 5, .past_key = 6, .past_length = 8, .beams = 9},
        node.has(8));
  };
  table["com.microsoft.DecoderMaskedMultiHeadAttention"] = [](Lowering& node) {
    // The outputs and cache_indirection's shape say the same as these two.
    node.ignore({"output_qk"});
    node.ignore_input(8);
    lower_multi_head_attention(
        node, {.projection_bias = 10, .mask = 3, .bias = 4, .past_key = 5, .past_length = 7, .beams = 9},
        node.flag("past_present_share_buffer"));
  };
}

}  // namespace nybble::onnx
