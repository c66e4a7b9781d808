// For what every backend with kernels must do alike.
#pragma once

#include "backends/registry.h"
#include "support/backend_check.h"

namespace nybble {

// On each variant of the CPU, and on Vulkan's least and best.
inline testing::AssertionResult matches_everywhere(const Graph& graph, const std::vector<Tensor>& inputs,
                                                   Tolerance tolerance = {}) {
  for (const std::string& name : backends_with_kernels()) {
    const bool lacks_type = name == "vulkan" && !inputs.empty() && inputs[0].dtype() == DType::F64;
    if (lacks_type) continue;
    for (const std::string& variant :
         name == "cpu" ? variants_of(name) : std::vector<std::string>{"baseline", ""}) {
      if (auto result =
              matches_reference(graph, {inputs}, make_backend(name, {.variant = variant}), tolerance);
          !result)
        return result;
    }
  }
  return testing::AssertionSuccess();
}

struct Operands {
  NodeId input(const Tensor& value) {
    return add_input(graph, "x", value.dtype(), inputs.emplace_back(value).shape());
  }
  void output(NodeId id) { graph.add_output("y", id); }

  Graph graph = make_graph();
  std::vector<Tensor> inputs;
};

inline testing::AssertionResult runs_as_reference(const Op& op, const std::vector<Tensor>& inputs) {
  Operands test;
  std::vector<NodeId> operands;
  for (const Tensor& input : inputs) operands.push_back(test.input(input));
  test.output(test.graph.add(op, operands));
  return matches_everywhere(test.graph, inputs);
}

}  // namespace nybble
