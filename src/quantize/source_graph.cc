#include "quantize/source_graph.h"

#include <algorithm>

#include "backends/reference/evaluate.h"

namespace nybble::quantize {

SourceGraph::SourceGraph(onnx::Model model, const SourceGraph* outer)
    : model_(std::move(model)), outer_(outer) {
  std::vector<onnx::NodeProto> sorted;
  for (size_t position : onnx::execution_order(nodes()))
    sorted.push_back(std::move(model_.graph.nodes[position]));
  model_.graph.nodes = std::move(sorted);

  for (size_t i = 0; i < model_.graph.initializers.size(); ++i) {
    initializers_[model_.graph.initializers[i].name] = i;
    constants_.insert(model_.graph.initializers[i].name);
  }
  for (size_t i = 0; i < nodes().size(); ++i) {
    const onnx::NodeProto& node = nodes()[i];
    bool constant = node.op_type != "DequantizeLinear" && !node.op_type.starts_with("Random") &&
                    node.op_type != "Bernoulli";
    for (const std::string& name : names_used_by(node)) {
      readers_.emplace(name, i);
      constant &= is_constant(name);
    }
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      producers_[name] = i;
      if (constant) constants_.insert(name);
    }
  }
}

SourceGraph SourceGraph::nested(const onnx::GraphProto& body) const {
  return SourceGraph(
      {.label = model_.label, .opsets = model_.opsets, .graph = body, .functions = model_.functions}, this);
}

const SourceGraph& SourceGraph::scope_of(const std::string& name) const {
  if (outer_ == nullptr || producers_.contains(name) || initializers_.contains(name) ||
      std::ranges::count(model_.graph.inputs, name, &onnx::ValueInfo::name) > 0)
    return *this;
  return outer_->scope_of(name);
}

std::optional<Weights> SourceGraph::weights(const std::string& name) const try {
  if (!is_constant(name)) return {};
  onnx::Model part{.label = model_.label, .opsets = model_.opsets, .functions = model_.functions};
  part.graph.outputs = {{name}};
  std::vector<std::string> pending = {name};
  for (Names seen; !pending.empty();) {
    const std::string next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    const SourceGraph& scope = scope_of(next);
    if (const onnx::NodeProto* node = scope.producer(next)) {
      part.graph.nodes.push_back(*node);
      seen.insert(node->outputs.begin(), node->outputs.end());
      std::ranges::copy(names_used_by(*node), std::back_inserter(pending));
    } else {
      part.graph.initializers.push_back(scope.model_.graph.initializers[scope.initializers_.at(next)]);
    }
  }
  const auto graph = std::make_shared<const Graph>(onnx::import_model(part, evaluate_node));
  const NodeId id = graph->outputs()[0].node;
  const std::optional<Shape> shape = known_shape(graph->dims(id));
  if (!shape || !graph->is_constant(id)) return {};
  return Weights{graph->dtype(id), *shape, [graph, id] { return graph->constant(id); }};
} catch (const Error& error) {
  if (error.kind() != ErrorKind::Unsupported) throw;
  return {};
}

const onnx::NodeProto* SourceGraph::producer(const std::string& name) const {
  return producers_.contains(name) ? &nodes()[producers_.at(name)] : nullptr;
}

bool SourceGraph::is_output(const std::string& name) const {
  return std::ranges::count(model_.graph.outputs, name, &onnx::ValueInfo::name) > 0;
}

std::vector<size_t> SourceGraph::readers(const std::string& name) const {
  std::vector<size_t> positions;
  for (auto [next, end] = readers_.equal_range(name); next != end; ++next) positions.push_back(next->second);
  return positions;
}

std::optional<size_t> SourceGraph::only_reader(const std::string& name) const {
  if (readers_.count(name) != 1 || is_output(name)) return {};
  return readers_.find(name)->second;
}

TensorTypes SourceGraph::types(bool (*is_wanted)(const onnx::NodeProto&), const Feeds& feeds) const {
  onnx::Model exposed = model_;
  for (const onnx::NodeProto& node : nodes()) {
    if (!is_wanted(node)) continue;
    for (const std::string& name : names_used_by(node)) exposed.graph.outputs.push_back({name});
    exposed.graph.outputs.push_back({node.outputs[0]});
  }
  const Graph graph = import_for(exposed, feeds);
  TensorTypes types;
  for (const auto& [name, id] : graph.outputs()) types[name] = graph[id].type;
  return types;
}

Graph import_for(const onnx::Model& model, const Feeds& feeds) {
  onnx::ImportOptions options{.assume_no_broadcast = false};
  for (const auto& [name, tensor] : feeds) options.shapes[name] = tensor.shape();
  while (true) {
    try {
      return onnx::import_model(model, evaluate_node, options);
    } catch (const onnx::NeedsInput& need) {
      options.values[need.input] = feeds.at(need.input);
    }
  }
}

bool has_bodies(const onnx::NodeProto& node) {
  return std::ranges::any_of(node.attributes,
                             [](const onnx::Attribute& attribute) { return attribute.graph != nullptr; });
}

bool any_node(const std::vector<onnx::NodeProto>& nodes, bool (*holds)(const onnx::NodeProto&)) {
  return std::ranges::any_of(nodes, [&](const onnx::NodeProto& node) {
    return holds(node) || std::ranges::any_of(node.attributes, [&](const onnx::Attribute& attribute) {
             return attribute.graph && any_node(attribute.graph->nodes, holds);
           });
  });
}

std::vector<std::string> names_used_by(const onnx::NodeProto& node) {
  std::vector<std::string> names = node.inputs;
  for (const onnx::Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const onnx::ValueInfo& output : attribute.graph->outputs) names.push_back(output.name);
    for (const onnx::NodeProto& inner : attribute.graph->nodes) {
      std::ranges::copy(names_used_by(inner), std::back_inserter(names));
      std::ranges::copy(inner.outputs, std::back_inserter(names));
    }
  }
  std::erase(names, "");
  return names;
}

bool is_one_of(const onnx::NodeProto& node, std::initializer_list<std::string_view> op_types) {
  return node.domain.empty() && !input_of(node, 0).empty() && !node.outputs.empty() &&
         !node.outputs[0].empty() && std::ranges::count(op_types, node.op_type) > 0;
}

std::string input_of(const onnx::NodeProto& node, size_t slot) {
  return slot < node.inputs.size() ? node.inputs[slot] : "";
}

int64_t integer_of(const onnx::NodeProto& node, std::string_view attribute, int64_t fallback) {
  const onnx::Attribute* found = node.attribute(attribute);
  return found != nullptr && !found->integers.empty() ? found->integers[0] : fallback;
}

float real_of(const onnx::NodeProto& node, std::string_view attribute, float fallback) {
  const onnx::Attribute* found = node.attribute(attribute);
  return found != nullptr && !found->reals.empty() ? found->reals[0] : fallback;
}

}  // namespace nybble::quantize
