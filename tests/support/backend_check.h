// Runs a hand-built graph on a backend and holds it to the reference.
#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "ir/builder.h"

namespace nybble {

using Random = std::mt19937_64;

Graph make_graph();
int64_t random_between(Random& random, int64_t low, int64_t high);  // Inclusive.
// Uniform in [low, high].
Tensor random_tensor(Random& random, DType dtype, const Shape& shape, double low, double high);
// Floats in [-1, 1]; 8-bit and narrower integers over their whole range; others within 1000.
Tensor random_tensor(Random& random, DType dtype, const Shape& shape);
// Its scales are powers of two, which keeps sums exact, so that ties must round as the reference's do.
Conversions random_conversions(Random& random);

struct Tolerance {
  // A float may be off by this share of the largest finite magnitude in the expected tensor.
  double relative = 1e-5;
  // The share of integers that may be off by one, for rounding ties after requantizing.
  double off_by_one_share = 0;
};

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});

// A copy that ends where an unreadable page starts, so that going past its end crashes.
Tensor guarded_copy(const Tensor& tensor);

// Compiles strictly, with no passes, and runs each set of inputs twice in turn. Inputs and outputs
// end at guard pages; outputs start poisoned, behind a canary.
testing::AssertionResult matches_reference(const Graph& graph,
                                           const std::vector<std::vector<Tensor>>& input_sets,
                                           const std::shared_ptr<Backend>& backend, Tolerance tolerance = {});
// The same, where the backend runs a rewritten form of the graph.
testing::AssertionResult matches_reference(const Graph& graph, const Graph& rewritten,
                                           const std::vector<std::vector<Tensor>>& input_sets,
                                           const std::shared_ptr<Backend>& backend, Tolerance tolerance = {});

// "cpu", and "vulkan" if it is built.
std::vector<std::string> backends_with_kernels();
// The variants that the backend's default device can run.
std::vector<std::string> variants_of(const std::string& backend);

}  // namespace nybble
