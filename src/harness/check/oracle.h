#pragma once

#include "harness/tolerance.h"
#include "runtime/session.h"

namespace nybble::harness::check {

// A model evaluated by the reference one node at a time. No pass runs, so a wrong fusion shows.
class Oracle {
 public:
  Oracle(const onnx::Model& model, const Feeds& feeds);  // Throws if the model cannot be loaded.

  Tensor output(size_t index) { return values_.tensor(graph_.outputs()[index].node); }
  Tolerance tolerance(size_t index, const Roundoffs& roundoffs);

 private:
  Graph graph_;
  TensorsByNode no_constants_;
  HostValues values_;
};

std::vector<Tensor> inputs_in_order(const Graph& graph, const Feeds& feeds);

}  // namespace nybble::harness::check
