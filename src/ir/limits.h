// What keeps a small file from taking much time or memory. docs/limits.md states these.
#pragma once

#include <cstdint>
#include <span>

#include "ir/graph.h"

namespace nybble {

constexpr NodeId kMaxNodes = 4'000'000;      // With functions inlined and loops unrolled.
constexpr int64_t kMaxListLength = 100'000;  // Of a tensor that is read as a list of sizes or axes.

void check_rank(int64_t rank);

// Constants are computed within an allowance of bytes, which a stored one adds to.
int64_t allowance_earned_by(const Node& node);
// What is left of `allowance` after computing `nodes`. Throws, naming the largest, if it is far overdrawn.
int64_t spend_on_folding(const Graph& graph, std::span<const NodeId> nodes, int64_t allowance);

}  // namespace nybble
