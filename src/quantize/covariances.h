// What the inputs of a model's products are like, gathered a few layers at a time.
#pragma once

#include "quantize/linear_algebra.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

// x^T x, summed over all rows x of one tensor.
struct Covariance {
  std::string name;
  int64_t width = 0;
  int64_t rows = 0;
  Tensor sums;
};

// Fills in each of `wanted`, which are in the graph's order, shows it to `visit`, and forgets it. Only a few
// layers' weights and sums are in memory at once, with the tensors that pass from them to the later layers.
void for_each_covariance(const SourceGraph& source, std::span<const Covariance> wanted,
                         std::span<const Feeds> samples, const Runner& runner, const LinearAlgebra& algebra,
                         const std::function<void(const Covariance&)>& visit);

}  // namespace nybble::quantize
