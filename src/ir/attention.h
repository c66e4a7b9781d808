// Builds Attention nodes, and spells them out in other operators.
#pragma once

#include <span>

#include "ir/builder.h"

namespace nybble {

// Slots past the end of `operands` are absent.
NodeId add_attention(Graph& graph, const Attention& op, std::vector<NodeId> operands);

// Each field holds integers: one for each sequence, or one for all.
NodeId attention_spans(Graph& graph, const Dim& batch, NodeId position, NodeId keys, NodeId queries);

// What Attention never stores. Each is [B,H,S,T].
struct AttentionMatrices {
  NodeId scaled, capped;
  NodeId biased;  // Minus infinity for a hidden key.
  NodeId weights;
  NodeId seen;  // Bool.
};
AttentionMatrices attention_matrices(Graph& graph, const Attention& op, std::span<const NodeId> operands);

NodeId decompose_attention(Graph& graph, const Attention& op, std::span<const NodeId> operands);

}  // namespace nybble
