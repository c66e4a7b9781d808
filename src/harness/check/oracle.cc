#include "harness/check/oracle.h"

#include "quantize/source_graph.h"

namespace nybble::harness::check {

Oracle::Oracle(const onnx::Model& model, const Feeds& feeds)
    : graph_(quantize::import_for(model, feeds)),
      values_(graph_, no_constants_, inputs_in_order(graph_, feeds)) {}

Tolerance Oracle::tolerance(size_t index, const Roundoffs& roundoffs) {
  const std::vector<NodeId> nodes = graph_.ancestors({&graph_.outputs()[index].node, 1});
  return tolerance_for(graph_, nodes, roundoffs, values_, output(index));
}

std::vector<Tensor> inputs_in_order(const Graph& graph, const Feeds& feeds) {
  std::vector<Tensor> inputs;
  for (NodeId id : graph.inputs()) {
    const auto& [name, type] = *graph[id].as<Input>();
    const Tensor& input = inputs.emplace_back(feeds.at(name));
    if (input.dtype() != type.dtype)
      fail(ErrorKind::InvalidArgument, "input '{}' must be {}, but is {}", name, name_of(type.dtype),
           name_of(input.dtype()));
  }
  return inputs;
}

}  // namespace nybble::harness::check
