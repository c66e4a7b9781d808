// Turns float weights into integers and scales.
#pragma once

#include <optional>
#include <span>

#include "base/tensor.h"
#include "base/thread_pool.h"

namespace nybble::quantize {

struct Rounded {
  Tensor levels;
  Tensor scales;
  std::optional<Tensor> zero_points;
  double noise_share = 0;  // The power of the error over that of the weights.
};

bool is_finite(const Tensor& weights);

// Symmetric int8, with float32 scales along `axis`, or one for all. No scale is below its `floors`.
Rounded round_by_channel(const Tensor& weights, std::optional<int> axis, std::span<const float> floors = {});

struct Grouping {
  int bits;  // 4 or 8.
  int group_size;
  bool symmetric;
  bool search;  // For the scale with the least error, in place of the one that spans the group.
  DType scale_type = DType::F32;
};

// Of the right shapes, and not initialised.
Rounded unfilled_groups(int64_t depth, int64_t columns, const Grouping& grouping);

// As MatMulNBits stores them. `weights` is [K,N], or [N,K] if
// `transposed`. `importance`, unless it is empty, weighs the error at each of the K positions.
Rounded round_in_groups(const Tensor& weights, bool transposed, const Grouping& grouping,
                        std::span<const float> importance, ThreadPool& threads);

}  // namespace nybble::quantize
