// What a model's outputs should be, found without the backend that is timed.
#pragma once

#include <optional>
#include <vector>

#include "harness/bench/workload.h"
#include "harness/short_forms.h"
#include "harness/tolerance.h"
#include "runtime/session.h"

namespace nybble::bench {

// All or part of one output.
struct Expected {
  Tensor values;
  std::vector<int64_t> positions;  // Of the values in the output; empty if they are the whole of it.
};

// The reference backend, on everything.
std::vector<Expected> expected_in_full(const onnx::Model& model, const Feeds& feeds);
// The reference backend, on `share` of the rows along the first axis, or nothing if the model cannot be
// cut so. Rows may also depend on each other, so only a match with this means anything.
std::optional<std::vector<Expected>> expected_rows(const onnx::Model& model, const Feeds& feeds,
                                                   std::span<const Tensor> outputs, double share);
// Scattered outputs of a short form that is a product, straight from the definition of its operator.
std::optional<Expected> expected_samples(const harness::ShortForm& form, const onnx::Model& model,
                                         const Feeds& feeds);

// Of the outputs of `graph`, which is what was run.
Verdict judge(const Graph& graph, const harness::Roundoffs& roundoffs, std::span<const Tensor> outputs,
              std::span<const Expected> expected);

}  // namespace nybble::bench
