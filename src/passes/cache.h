// Key/value caches that stay where they are from one run to the next.
#pragma once

#include <span>

#include "ir/graph.h"

namespace nybble {

constexpr int kLengthAxis = 2;  // Of a past tensor.
// The most tokens in one run that a sliding cache has room for. It also slides by so many at a time.
constexpr int64_t kSlide = 256;

// If the node appends rows to an input [B,G,P,D], those rows; else kAbsent.
NodeId new_rows_of(const Graph& graph, NodeId id);

// The position of a sliding cache's first row, in a run that starts at `position`.
inline Dim first_kept_row(const Dim& position, int64_t window) {
  return floor_div(max(position - window, 0), kSlide) * kSlide;
}

struct CacheOptions {
  Dim position;                // The rows that each past has.
  std::optional<DType> dtype;  // Of a cache that only attention reads, if not the past's.
  int64_t slides_past = 0;     // Attention's window becomes a sliding cache if that is shorter than this.
};

struct Cache {
  NodeId input;        // Its length is that of all the caches that do not slide, unless it slides.
  int64_t window = 0;  // Of one that slides: the rows before a position that must stay.
};

// Replaces each of `pasts`, which is only appended to, with a cache. Attention reads the cache whole, and
// any other node a slice of it.
std::vector<Cache> keep_caches_in_place(Graph& graph, std::span<const NodeId> pasts,
                                        const CacheOptions& options);

}  // namespace nybble
