// Seeded nodes of the operators in ir/sampling_ops.h, for each backend's tests.
#pragma once

#include <functional>

#include "support/backend_check.h"

namespace nybble {

struct RandomSampling {
  Graph& graph;
  Random& random;
  std::function<NodeId(const Tensor&)> input;

  NodeId pool_arg_max() const;
  NodeId roi_align() const;
  NodeId fourier(DType dtype, int64_t length) const;
};

}  // namespace nybble
