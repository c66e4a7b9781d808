#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "ir/attention_ops.h"

namespace nybble {

// What one step adds to a sequence.
struct Feed {
  std::vector<int64_t> tokens;
  Tensor embeddings;  // [tokens,width], in their place, for a model that takes inputs_embeds.
  // For a vision-language model, int64 [tokens,kinds]: each token's time, row and column. By default they all
  // count on from the largest so far.
  Tensor places;

  int64_t size() const { return embeddings.shape().empty() ? std::ssize(tokens) : embeddings.shape()[0]; }
  Feed part(int64_t first, int64_t count) const;
};

// The operands of one row of a Sample.
struct Draw {
  std::array<float, kSampleFields> settings{};
  std::span<const uint32_t> penalised;
};

}  // namespace nybble
