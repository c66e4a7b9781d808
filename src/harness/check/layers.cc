#include "harness/check/layers.h"

#include <algorithm>

#include "backends/reference/evaluate.h"
#include "harness/check/oracle.h"
#include "harness/compare.h"
#include "passes/passes.h"
#include "quantize/source_graph.h"
#include "runtime/placement.h"

namespace nybble::harness::check {
namespace {

// Of the file's nodes that a kernel computes, the first that is not just a conversion.
const Placement& main_node(const std::vector<const Placement*>& nodes) {
  const auto found = std::ranges::find_if(nodes, [](const Placement* node) {
    return node->op_type != "DequantizeLinear" && node->op_type != "QuantizeLinear";
  });
  return found == nodes.end() ? *nodes.front() : **found;
}

Row layer_row(const Row& whole, const Node& node, size_t number,
              const std::vector<const Placement*>& origins) {
  const Placement& main = main_node(origins);
  Row row{text("{}_{}_{}", main.name, number, whole.flow),
          main.name,
          whole.backend,
          whole.flow,
          Result::Delegated,
          std::string(name_of(node.type.dtype))};
  row.parameters = {{"layer", std::to_string(number)}, {"kernel", std::string(name_of(node.op))}};
  row.op_type = main.op_type;
  row.step = Step::Compare;
  for (const Placement* origin : origins) {
    const bool stayed = origin->backend == whole.backend;
    ++(stayed ? row.delegated : row.undelegated)[origin->op_type];
    if (stayed) continue;
    row.result = Result::Undelegated;
    row.message = text("{} ran on {}: {}", origin->op_type, origin->backend, origin->reason);
  }
  return row;
}

}  // namespace

void compare_layers(const onnx::Model& model, const Feeds& feeds, const Row& whole, const Context& context) {
  Graph graph = quantize::import_for(model, feeds);
  optimize(graph);
  const std::vector<std::vector<std::string>> names = origin_names(graph);
  std::vector<NodeId> layers = graph.live_nodes();
  std::erase_if(layers, [&](NodeId id) { return graph[id].stage != Stage::Run || graph[id].as<Input>(); });
  const size_t own_outputs = graph.outputs().size();
  for (NodeId id : layers) graph.add_output(text("layer {}", id), id);

  const Program program(graph, context.backend(whole.backend), context.options);
  std::map<std::string, const Placement*> placed;
  for (const Placement& node : program.placement()) placed.emplace(node.name, &node);
  const std::vector<Tensor> inputs = inputs_in_order(graph, feeds);
  const std::vector<Tensor> outputs = program.run(inputs);
  TensorsByNode computed;
  for (size_t i = 0; i < layers.size(); ++i) computed[layers[i]] = outputs[own_outputs + i];
  HostValues known(graph, computed, inputs);

  size_t number = 0;
  for (const NodeId& id : layers) {
    const Node& node = graph[id];
    // What a branch or a loop computes shows in the last row alone.
    if (node.as<Reshape>() || is_control(node) || names[id].empty()) continue;
    std::vector<const Placement*> origins;
    for (const std::string& name : names[id]) origins.push_back(placed.at(name));
    Row row = layer_row(whole, node, ++number, origins);
    if (!context.is_wanted(row)) continue;

    std::vector<Tensor> operands;
    for (NodeId operand : node.operands) operands.push_back(operand_value(graph, operand, known));
    const Tensor expected = evaluate_node(node, operands, known.sizes());
    const Tensor& actual = computed.at(id);
    const Difference difference = compare(actual, expected);
    row.largest_error = difference.largest_error();
    row.mean_error = difference.mean_error();
    row.snr_db = difference.snr_db();
    const Tolerance tolerance = tolerance_for(
        graph, {&id, 1}, roundoffs_for(context.options.precision, context.backend(whole.backend)->device()),
        known, expected);
    if (const std::string complaint = complaint_about(actual, expected, tolerance); !complaint.empty()) {
      row.result = Result::Mismatch;
      row.message = text("the result {}; the kernel computes {}", complaint, join(names[id], ", "));
    }
    context.on_row(row);
  }
}

}  // namespace nybble::harness::check
