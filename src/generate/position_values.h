// Keeps a decoder's position out of its recorded commands, so that one recording serves every step.
#pragma once

#include <vector>

#include "generate/decoder_graph.h"
#include "runtime/host_values.h"

namespace nybble {

// A node that runs on a backend with sizes that follow the position, or kAbsent.
NodeId shaped_by_position(const Graph& graph);
// Whether a step reads sizes from what it computes, as spelled-out experts do.
bool is_shaped_by_data(const Graph& graph);

// The small tensors that follow from the position alone, such as masks and rotary angles. The host computes
// them for each sequence by itself, which is what lets sequences of different lengths share a run.
class PositionValues {
 public:
  // Replaces each with a new last input of the graph, in which no node may be shaped by the position.
  explicit PositionValues(DecoderGraph& decoder);

  // Those with an entry for each token, for all of one sequence's step. A chunk takes its part of them, since
  // a table may be chosen by the whole length, as LongRope's is.
  using Whole = std::vector<Tensor>;
  // `inputs` has the tensors that sizes are read from, here and below.
  Whole whole(std::span<const Tensor> inputs, int64_t count, int64_t position) const;
  // Sets the values among the inputs, for sequences at these positions. `done` tokens of `whole` came before.
  void fill(std::vector<Tensor>& inputs, std::span<const int64_t> positions, const Whole& whole = {},
            int64_t done = 0) const;

  // Whether no token of a step of `count` sees a later one, so that the step can be cut into chunks.
  bool is_causal(std::span<const Tensor> inputs, int64_t count) const;
  // Whether the first `part` tokens get the same values by themselves as among `count`.
  bool is_prefix_stable(std::span<const Tensor> inputs, int64_t part, int64_t count, int64_t position) const;

 private:
  struct Value {
    int token_axis = -1;  // If chunks take their part of the whole.
    bool is_read_by_attention = false;
  };
  // Attention that only its mask and bias can make causal, with their numbers among the values.
  struct Masked {
    std::optional<size_t> mask, bias;
  };

  NodeId add_input_for(DecoderGraph& decoder, NodeId id);
  void note_attention(const Graph& graph, const Node& node, const std::vector<NodeId>& values);
  std::vector<Tensor> compute(std::span<const Tensor> inputs, int64_t count, int64_t position,
                              const std::function<bool(size_t)>& is_wanted) const;

  Graph graph_;  // Its outputs are the values.
  std::vector<Value> values_;
  std::vector<Masked> masked_;
  bool may_be_causal_ = true;
  TensorsByNode constants_;
  std::vector<Condition> conditions_;
};

}  // namespace nybble
