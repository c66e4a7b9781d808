#pragma once

#include <algorithm>

#include "ir/attention_ops.h"

namespace nybble {

// The sizes of one LinearAttention step, from operands that each have a `shape`.
struct LinearAttentionSizes {
  template <class Operands>
  LinearAttentionSizes(const LinearAttention& op, const Operands& operands)
      : batch(operands[kLinearV].shape[0]),
        tokens(operands[kLinearV].shape[1]),
        heads(operands[kLinearV].shape[2]),
        width(operands[kLinearV].shape[3]),
        query_heads(operands[kLinearQ].shape[2]),
        key_heads(operands[kLinearK].shape[2]),
        depth(operands[kLinearK].shape[3]),
        decays(operands[kLinearDecay].shape.empty() ? 0 : operands[kLinearDecay].shape[3]),
        snapshots(op.snapshots == LinearAttention::kEveryToken ? std::max<int64_t>(tokens, 1)
                                                               : op.snapshots) {}

  int64_t readers() const { return std::max<int64_t>(query_heads / heads, 1); }  // Of each head's state.
  int64_t state_size() const { return batch * heads * depth * width; }
  int64_t empty_snapshots() const { return std::max<int64_t>(snapshots - std::max<int64_t>(tokens, 1), 0); }

  int64_t batch, tokens, heads, width, query_heads, key_heads, depth;
  int64_t decays;  // For each head and token: 0, 1 or the depth.
  int64_t snapshots;
};

}  // namespace nybble
