// What the attention family's lowerings share.
#pragma once

#include "ir/attention.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {

Value split_heads(Value x, int64_t heads);  // [B,S,H*D] as [B,S,H,D].
Value merge_heads(Value x);                 // The reverse.
Value swap_heads_and_tokens(Value x);
Value by_head(Value x, int64_t heads);  // [B,S,H*D] or [B,H,S,D] as the latter.

// 1 / sqrt(head size), unless the node has a `scale` other than 0.
float scale_or_default(const Lowering& node, const Dim& head_size);

// An Attention node in the making, on q, k and v of the form [B,H,S,D].
class Scoring {
 public:
  Scoring(Value q, Value k, Value v, const Attention& attention);

  void add_bias(Value bias);
  void hide_unless(Value seen);
  // The fields of the spans: integers, for each sequence or for all.
  void place(Value position, Value keys, Value queries);
  void place(const Dim& position);
  void add_sinks(Value sinks);

  Value result() const;  // [B,S,H,E]
  Value matrix(NodeId AttentionMatrices::* which) const;

  Attention op;

 private:
  Dims score_dims() const;

  Graph& graph_;
  std::vector<NodeId> operands_;
};

void lower_group_query_attention(Lowering& node);
void add_recurrent_state_lowerings(Lowerings& table);
void add_multi_head_attention_lowerings(Lowerings& table);

}  // namespace nybble::onnx
