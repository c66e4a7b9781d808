#include "ort_plugin/source_graph.h"

#include <unordered_set>

namespace nybble::ort_plugin {

std::vector<std::string> reads_of(const onnx::NodeProto& node) {
  std::vector<std::string_view> names;
  onnx::collect_reads(node, names);
  std::erase(names, "");
  return {names.begin(), names.end()};
}

onnx::Model cut_model(const SourceGraph& graph, std::span<const size_t> nodes) {
  onnx::Model model = graph.header;
  std::unordered_set<std::string> provided;
  for (const size_t position : nodes) {
    const onnx::NodeProto& node = model.graph.nodes.emplace_back(graph.nodes[position]);
    for (const std::string& name : reads_of(node)) {
      if (!provided.insert(name).second) continue;
      if (const auto constant = graph.constants.find(name); constant != graph.constants.end()) {
        model.graph.initializers.push_back(constant->second);
      } else {
        model.graph.inputs.push_back(graph.values.at(name));
      }
    }
    provided.insert(node.outputs.begin(), node.outputs.end());
  }
  return model;
}

}  // namespace nybble::ort_plugin
