// What GroupNorm and BatchNorm nodes have in common.
#pragma once

#include <utility>

#include "ir/builder.h"

namespace nybble {

// Null unless `op` is a GroupNorm or a BatchNorm.
inline const ChannelNorm* channel_norm_of(const Op& op) {
  if (const auto* grouped = std::get_if<GroupNorm>(&op)) return grouped;
  return std::get_if<BatchNorm>(&op);
}
inline ChannelNorm* channel_norm_of(Op& op) {
  return const_cast<ChannelNorm*>(channel_norm_of(std::as_const(op)));
}

// Whether `op` is one of the two and gives a normalised tensor, not a running statistic.
inline bool normalizes(const Op& op) {
  const auto* batch = std::get_if<BatchNorm>(&op);
  return batch != nullptr ? batch->mode == BatchNormMode::Inference || batch->mode == BatchNormMode::Training
                          : std::holds_alternative<GroupNorm>(op);
}

inline DType parameter_dtype(DType x) { return x == DType::F64 ? x : DType::F32; }
inline int channel_axis(const ChannelNorm& norm, int rank) { return norm.channels_last ? rank - 1 : 1; }

// A vector with a value for each group, as one with a value for each channel.
inline NodeId repeat_for_channels(Graph& graph, NodeId vector, const Dim& channels) {
  const Dim groups = graph.dims(vector)[0];
  const NodeId rows =
      expand(graph, reshape(graph, vector, {groups, 1}), {groups, floor_div(channels, groups)});
  return reshape(graph, rows, {channels});
}

}  // namespace nybble
