// Key/value caches that stay where they are from one run to the next.
#pragma once

#include <span>

#include "ir/graph.h"

namespace nybble {

constexpr int kLengthAxis = 2;  // Of a past tensor.

// If the node appends rows to an input [B,G,P,D], those rows; else kAbsent.
NodeId new_rows_of(const Graph& graph, NodeId id);

// Replaces each of `pasts`, which has `position` rows and is only appended to, with a cache of
// `capacity` rows. Attention reads the cache whole, and any other node a slice of it.
void keep_caches_in_place(Graph& graph, std::span<const NodeId> pasts, const Dim& position, int64_t capacity);

}  // namespace nybble
