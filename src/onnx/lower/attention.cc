// The standard's Attention, and what the others share with it.
#include "onnx/lower/attention.h"

#include <array>
#include <cmath>

namespace nybble::onnx {
namespace {

int64_t window_size(const Lowering& node, const char* name) {
  const int64_t size = node.integer(name, -1);
  if (size < -1) fail(ErrorKind::InvalidModel, "{} is {}, but must be -1 or more", name, size);
  return size < 0 ? Attention::kUnbounded : std::min(size, Attention::kUnbounded);
}

// In the standard, 0 is a scale like any other.
float given_scale(const Lowering& node, const Dim& head_size) {
  return node.attribute("scale") != nullptr ? node.real("scale", 0) : scale_or_default(node, head_size);
}

Value input_by_head(const Lowering& node, size_t i, const char* heads_attribute) {
  const int64_t heads = node.integer(heads_attribute, 0);
  const Value x = by_head(node.float_input(i, 3), heads);
  if (heads != 0) node.graph().require(Condition::Kind::Equal, x.dims()[1], heads, "the numbers of heads");
  return x;
}

// Keys past the mask's end are hidden. Before opset 24, a mask of one column broadcasts instead.
Value padded_mask(const Lowering& node, const Dim& keys) {
  Value mask = node.input(3);
  if (mask.dtype() != DType::Bool && !is_float(mask.dtype())) mask = mask.cast(DType::F32);
  if (mask.rank() == 0) return mask;
  const Dim& columns = mask.dims().back();
  if (node.opset() < 24 && !(columns.known() > 1)) return mask;
  return mask.pad(mask.rank() - 1, 0, max(keys - columns, 0),
                  mask.scalar(mask.dtype() == DType::Bool ? 0 : -HUGE_VAL));
}

void lower_attention(Lowering& node) {
  static constexpr std::array kMatrices = {&AttentionMatrices::scaled, &AttentionMatrices::capped,
                                           &AttentionMatrices::biased, &AttentionMatrices::weights};
  Graph& graph = node.graph();
  if (node.has(4) != node.has(5)) fail(ErrorKind::InvalidModel, "past_key and past_value come together");
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(kMatrices))
    fail(ErrorKind::InvalidModel, "qk_matmul_output_mode is {}, but must be from 0 to 3", mode);
  const Value q = input_by_head(node, 0, "q_num_heads");
  Value k = input_by_head(node, 1, "kv_num_heads");
  Value v = input_by_head(node, 2, "kv_num_heads");
  const Dim past = node.has(4) ? node.input_of_rank(4, 4).dims()[2] : 0;
  if (node.has(4)) {
    k = concat({node.input(4), k}, 2);
    v = concat({node.input_of_rank(5, 4), v}, 2);
  }
  node.output(1, k);
  node.output(2, v);

  // Softmax is in float32 at least, and float64 only for such inputs: its result is rounded to theirs.
  node.ignore({"softmax_precision"});
  Attention op{.scale = given_scale(node, q.dims()[3]),
               .left_window = window_size(node, "left_window_size"),
               .right_window = window_size(node, "right_window_size"),
               .softcap = node.real("softcap", 0)};
  if (node.flag("is_causal")) op.right_window = 0;
  Scoring scoring(q, k, v, op);
  if (node.has(3)) {
    const Value mask = padded_mask(node, k.dims()[2]);
    mask.dtype() == DType::Bool ? scoring.hide_unless(mask) : scoring.add_bias(mask);
  }
  if (node.has(6)) {
    const Value queries = size_scalar(graph, q.dims()[2]);
    const Value keys = clamp(node.input_of_rank(6, 1).cast(DType::I64), 0, Attention::kUnbounded);
    scoring.place(node.has(4) ? size_scalar(graph, past) : keys - queries, keys, queries);
  } else {
    scoring.place(past);
  }
  const Value y = scoring.result().cast(q.dtype());
  node.output(node.input(0).rank() == 3 ? merge_heads(y) : swap_heads_and_tokens(y));
  if (node.wants(3)) node.output(3, scoring.matrix(kMatrices[mode]).cast(q.dtype()));
}

// Its two graphs are given the whole matrix of scores, so it is spelled out, for the passes to fuse if they
// can.
void lower_flex_attention(Lowering& node) {
  const Value q = node.input_of_rank(0, 4);
  const int64_t precision = node.integer("softmax_precision", 0);
  const DType dtype = precision != 0 ? dtype_of(precision) : q.widened().dtype();
  auto repeated = [&](size_t i) {
    const Value x = node.input_of_rank(i, 4).widened();
    const Dims& dims = x.dims();
    if (dims[1] == q.dims()[1]) return x;
    return x.unsqueeze(2)
        .expand({dims[0], dims[1], floor_div(q.dims()[1], dims[1]), dims[2], dims[3]})
        .reshape({dims[0], q.dims()[1], dims[2], dims[3]});
  };
  auto modified = [&](const char* name, Value x) {
    if (node.attribute(name) == nullptr) return x;
    const std::vector<Binding> results = node.call(name, {{x.id()}});
    if (results.size() != 1 || results[0].tensor == kAbsent)
      fail(ErrorKind::InvalidModel, "{} must give one tensor", name);
    return Value(node.graph(), results[0].tensor);
  };
  const Value scores =
      matrix_product(q.widened(), repeated(1).move_axis(3, 2)) * given_scale(node, q.dims()[3]);
  const Value weights = modified("prob_mod", softmax(modified("score_mod", scores.cast(dtype)), 3));
  node.output(matrix_product(weights.cast(scores.dtype()), repeated(2)).cast(q.dtype()));
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1)
    fail(ErrorKind::InvalidModel, "cannot split {} into {} heads", to_string(x.dims()), heads);
  const Dim size = floor_div(x.dims()[2], heads);
  x.graph().require(Condition::Kind::Equal, x.dims()[2], size * heads,
                    "the hidden size and a multiple of the heads");
  return x.reshape({x.dims()[0], x.dims()[1], heads, size});
}

Value merge_heads(Value x) { return x.reshape({x.dims()[0], x.dims()[1], x.dims()[2] * x.dims()[3]}); }
Value swap_heads_and_tokens(Value x) { return x.transpose({0, 2, 1, 3}); }

Value by_head(Value x, int64_t heads) {
  return x.rank() == 4 ? x : swap_heads_and_tokens(split_heads(x, heads));
}

float scale_or_default(const Lowering& node, const Dim& head_size) {
  const float scale = node.real("scale", 0);
  if (scale != 0) return scale;
  return static_cast<float>(1 / std::sqrt(fixed(node.graph(), head_size, "the size of a head")));
}

Scoring::Scoring(Value q, Value k, Value v, const Attention& attention)
    : op(attention), graph_(q.graph()), operands_(kAttentionOperandCount, kAbsent) {
  q = q.widened();
  operands_[kAttentionQ] = q.id();
  operands_[kAttentionK] = k.cast(q.dtype()).id();
  operands_[kAttentionV] = v.cast(q.dtype()).id();
  add_attention(graph_, op, operands_);  // Checks their sizes before anything relies on them.
}

Dims Scoring::score_dims() const {
  Dims dims = graph_.dims(operands_[kAttentionQ]);
  dims[3] = graph_.dims(operands_[kAttentionK])[2];
  return dims;
}

void Scoring::add_bias(Value bias) {
  NodeId& sum = operands_[kAttentionBias];
  bias = bias.cast(graph_.dtype(operands_[kAttentionQ]));
  sum = align_to(graph_, (sum == kAbsent ? bias : Value(graph_, sum) + bias).id(), score_dims());
}

void Scoring::hide_unless(Value seen) {
  operands_[kAttentionMask] = align_to(graph_, seen.id(), score_dims());
}

void Scoring::place(Value position, Value keys, Value queries) {
  operands_[kAttentionSpans] =
      attention_spans(graph_, score_dims()[0], position.id(), keys.id(), queries.id());
}

void Scoring::place(const Dim& position) {
  const Dims dims = score_dims();
  if (std::min(op.left_window, op.right_window) < Attention::kUnbounded && position + dims[2] != dims[3])
    place(size_scalar(graph_, position), size_scalar(graph_, dims[3]), size_scalar(graph_, dims[2]));
}

void Scoring::add_sinks(Value sinks) {
  operands_[kAttentionSinks] = sinks.cast(graph_.dtype(operands_[kAttentionQ])).id();
}

Value Scoring::result() const { return {graph_, add_attention(graph_, op, operands_)}; }

Value Scoring::matrix(NodeId AttentionMatrices::* which) const {
  return {graph_, attention_matrices(graph_, op, operands_).*which};
}

void add_attention_lowerings(Lowerings& table) {
  table["Attention"] = lower_attention;
  table["com.microsoft.GroupQueryAttention"] = lower_group_query_attention;
  table["ai.onnx.preview.FlexAttention"] = lower_flex_attention;
  add_multi_head_attention_lowerings(table);
  add_recurrent_state_lowerings(table);
}

}  // namespace nybble::onnx
