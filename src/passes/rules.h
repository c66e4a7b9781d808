// A rule looks back from one node. It returns a node with the same value, or kAbsent.
#pragma once

#include <optional>

#include "ir/target.h"

namespace nybble {

using Rule = std::function<NodeId(Graph& graph, NodeId id)>;

// common_nodes.cc
void merge_common_nodes(Graph& graph);

// unseen_taps.cc
NodeId drop_unseen_taps(Graph& graph, NodeId id);

// table_slices.cc
NodeId gather_from_whole_table(Graph& graph, NodeId id);

// depth_multiplier.cc
NodeId repeat_depthwise_input(Graph& graph, NodeId id);

// narrow_weights.cc
NodeId keep_weights_narrow(Graph& graph, NodeId id);
NodeId gather_before_dequantize(Graph& graph, NodeId id);

// exporter_habits.cc
NodeId skip_batch_merging(Graph& graph, NodeId id);

// views.cc
NodeId merge_views(Graph& graph, NodeId id);
NodeId sink_transpose(Graph& graph, NodeId id);

// planar_input.cc
NodeId read_planar_input(Graph& graph, NodeId id, const Target& target);

// sampling.cc
NodeId sample_first(Graph& graph, NodeId id);

// log_softmax.cc
NodeId match_log_softmax(Graph& graph, NodeId id);

// composites.cc
NodeId match_activation(Graph& graph, NodeId id);
NodeId match_norm(Graph& graph, NodeId id);
NodeId fold_into_norm(Graph& graph, NodeId id);

// attention.cc
NodeId match_attention(Graph& graph, NodeId id);
NodeId share_key_heads(Graph& graph, NodeId id);

// quantized.cc
NodeId match_grouped_weights(Graph& graph, NodeId id);
NodeId delay_dequantize(Graph& graph, NodeId id);
NodeId quantize_before_concat(Graph& graph, NodeId id);
NodeId cancel_requantize(Graph& graph, NodeId id);
NodeId read_quantized(Graph& graph, NodeId id);
NodeId write_quantized(Graph& graph, NodeId id);
NodeId match_integer_gemm(Graph& graph, NodeId id);
NodeId scale_by_input_levels(Graph& graph, NodeId id);

// epilogue.cc
NodeId fuse_epilogue(Graph& graph, NodeId id);

// siblings.cc
NodeId join_sibling_gemms(Graph& graph, NodeId id, const Target& target);

// gates.cc
struct Gated {
  NodeId image, gate;
};
// The factors of a float32 image that is scaled by a share for each channel, and is used once.
std::optional<Gated> gated_image(const Graph& graph, NodeId id);
NodeId gate_weights(Graph& graph, NodeId id, const Target& target);

// conv_chains.cc
NodeId chain_convolutions(Graph& graph, NodeId id, const Target& target);

// chains.cc
NodeId fuse_elementwise(Graph& graph, NodeId id);

}  // namespace nybble
