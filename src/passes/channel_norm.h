// The rules for GroupNorm and BatchNorm.
#pragma once

#include "ir/graph.h"

namespace nybble {

NodeId spell_out_batch_norm(Graph& graph, NodeId id);
NodeId match_group_norm(Graph& graph, NodeId id);
NodeId fold_into_channel_norm(Graph& graph, NodeId id);
NodeId norm_channels_last(Graph& graph, NodeId id);

NodeId decompose_channel_norm(Graph& graph, const Node& node);

}  // namespace nybble
