#include "quantize/widen.h"

#include <algorithm>

#include "quantize/rewrite.h"

namespace nybble::quantize {
namespace {

constexpr auto kFloat32Number = static_cast<int64_t>(DType::F32);

bool is_half(int64_t data_type) {
  return data_type == static_cast<int64_t>(DType::F16) || data_type == static_cast<int64_t>(DType::BF16);
}

bool has_half_value(const onnx::NodeProto& node) {
  const onnx::Attribute* value = node.attribute("value");
  return value != nullptr && value->tensor && is_half(value->tensor->data_type);
}

// These have rules for their types that a Cast in front could break.
bool resists_widening(const onnx::NodeProto& node) {
  return has_bodies(node) ||
         is_one_of(node, {"QuantizeLinear", "DequantizeLinear", "BitCast", "SequenceEmpty"});
}

}  // namespace

onnx::Model widened(onnx::Model model) {
  const onnx::GraphProto& graph = model.graph;
  Names narrow;  // The tensors that stay so.
  for (const onnx::TensorProto& tensor : graph.initializers) {
    if (is_half(tensor.data_type)) narrow.insert(tensor.name);
  }
  const bool has_half_weights = !narrow.empty() || std::ranges::any_of(graph.nodes, has_half_value);
  auto is_container = [](const onnx::ValueInfo& info) { return info.piece != nullptr; };
  if (!has_half_weights || !model.functions.empty() || any_node(graph.nodes, resists_widening) ||
      std::ranges::any_of(graph.inputs, is_container) || std::ranges::any_of(graph.outputs, is_container))
    return model;
  for (const onnx::ValueInfo& input : graph.inputs) {
    if (is_half(input.data_type)) narrow.insert(input.name);
  }

  Rewrite rewrite(model);
  std::map<std::string, std::string> wide;
  for (size_t position : onnx::execution_order(graph.nodes)) {
    onnx::NodeProto node = graph.nodes[position];
    for (std::string& name : node.inputs) {
      if (narrow.contains(name) && !wide.contains(name))
        wide[name] = rewrite.emit("Cast", {name}, name + "_wide", {{"to", kFloat32Number}});
      if (wide.contains(name)) name = wide.at(name);
    }
    for (const char* type : {"to", "dtype"}) {
      if (node.domain.empty() && is_half(integer_of(node, type, 0)))
        rewrite.set_attribute(node, type, kFloat32Number);
    }
    std::vector<onnx::NodeSpec> narrowings;
    for (std::string& name : node.outputs) {
      const auto output = std::ranges::find(graph.outputs, name, &onnx::ValueInfo::name);
      if (has_half_value(node)) {
        narrow.insert(name);
      } else if (output != graph.outputs.end() && is_half(output->data_type)) {
        name = wide[output->name] = rewrite.fresh_name(name + "_wide");
        narrowings.push_back({"Cast", {name}, {output->name}, {{"to", output->data_type}}});
      }
    }
    rewrite.add(std::move(node));
    for (const onnx::NodeSpec& cast : narrowings) rewrite.add_new(cast);
  }
  // The declared types of inner tensors no longer hold.
  rewrite.model().graph.value_infos.clear();
  rewrite.model().graph.wire = rewrite.keep(without_fields(graph.wire, {1, 5, 13}));
  return std::move(rewrite).finish();
}

}  // namespace nybble::quantize
