#include "quantize/rewrite.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "onnx/wire.h"

namespace nybble::quantize {
namespace {

constexpr int kAttributeField = 5;
constexpr int64_t kFirstIrWithPlainInitializers = 4;

onnx::Attribute attribute_from(const std::string& name, const onnx::AttributeValue& value) {
  onnx::Attribute attribute{name};
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    attribute.integers = {*integer};
  } else {
    attribute.strings = {std::get<std::string>(value)};
  }
  return attribute;
}

}  // namespace

Rewrite::Rewrite(const onnx::Model& source)
    : model_(source), storage_(std::make_shared<Storage>(Storage{source.owner})) {
  model_.owner = storage_;
  model_.graph.nodes.clear();
  for (const onnx::NodeProto& node : source.graph.nodes) {
    for (const std::string& name : names_used_by(node)) read_by_source_.insert(name);
  }
  taken_ = read_by_source_;
  reserve_names(source.graph);
}

void Rewrite::reserve_names(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& node : graph.nodes) {
    taken_.insert(node.outputs.begin(), node.outputs.end());
    taken_.insert(node.name);
    for (const onnx::Attribute& attribute : node.attributes) {
      if (attribute.graph) reserve_names(*attribute.graph);
    }
  }
  for (const onnx::TensorProto& tensor : graph.initializers) taken_.insert(tensor.name);
  for (const onnx::ValueInfo& input : graph.inputs) taken_.insert(input.name);
}

std::string Rewrite::fresh_name(const std::string& wanted) {
  std::string name = wanted;
  for (int copy = 2; !taken_.insert(name).second; ++copy) name = text("{}_{}", wanted, copy);
  return name;
}

std::string Rewrite::add_constant(const std::string& wanted, const Tensor& tensor) {
  std::string& name = constants_[tensor.data()];
  if (!name.empty()) return name;
  name = fresh_name(wanted);
  onnx::Message header;
  for (int64_t size : tensor.shape()) header.integer(1, size);
  header.integer(2, static_cast<int>(tensor.dtype())).bytes(8, name);
  model_.graph.initializers.push_back({.name = name,
                                       .data_type = static_cast<int>(tensor.dtype()),
                                       .dims = tensor.shape(),
                                       .raw = std::string_view(tensor.data<char>(), tensor.byte_size()),
                                       .owner = std::make_shared<Tensor>(tensor),
                                       .wire = keep(header.str())});
  return name;
}

void Rewrite::add_new(const onnx::NodeSpec& spec) {
  model_.opsets.emplace(spec.domain, 1);
  onnx::NodeProto node{spec.name, spec.op_type, spec.domain, spec.inputs, spec.outputs};
  for (const auto& [name, value] : spec.attributes) node.attributes.push_back(attribute_from(name, value));
  node.wire = keep(onnx::encode_node(spec));
  add(std::move(node));
}

std::string Rewrite::emit(const std::string& op_type, std::vector<std::string> inputs,
                          const std::string& wanted, Attributes attributes) {
  std::string output = fresh_name(wanted);
  add_new({op_type, std::move(inputs), {output}, std::move(attributes), "", output});
  return output;
}

std::string Rewrite::emit_once(const std::string& op_type, const std::vector<std::string>& inputs,
                               const std::string& wanted, Attributes attributes) {
  std::vector<std::string> key = inputs;
  key.push_back(op_type);
  std::string& output = emitted_once_[key];
  if (!output.empty()) return output;
  output = emit(op_type, inputs, wanted, std::move(attributes));
  prologue_.push_back(std::move(model_.graph.nodes.back()));
  model_.graph.nodes.pop_back();
  return output;
}

std::shared_ptr<const onnx::GraphProto> Rewrite::refill(onnx::GraphProto body,
                                                        const std::function<void()>& fill) {
  body.nodes = std::exchange(model_.graph.nodes, {});
  fill();
  std::swap(body.nodes, model_.graph.nodes);
  drop_orphans(body);
  return std::make_shared<const onnx::GraphProto>(std::move(body));
}

// The saver pairs a node's attributes with those of its wire by position, so both change together.
void Rewrite::remove_attribute(onnx::NodeProto& node, const std::string& name) {
  std::string wire;
  size_t position = 0;
  onnx::for_each_field(node.wire, [&](const onnx::Field& field) {
    if (field.number != kAttributeField || node.attributes[position++].name != name) wire += field.whole;
  });
  node.wire = keep(std::move(wire));
  std::erase_if(node.attributes, [&](const onnx::Attribute& attribute) { return attribute.name == name; });
}

void Rewrite::set_attribute(onnx::NodeProto& node, const std::string& name,
                            const onnx::AttributeValue& value) {
  remove_attribute(node, name);
  node.wire = keep(std::string(node.wire) + onnx::encode_node({node.op_type, {}, {}, {{name, value}}}));
  node.attributes.push_back(attribute_from(name, value));
}

Names Rewrite::drop_orphans(onnx::GraphProto& graph) const {
  Names needed;
  for (const onnx::ValueInfo& output : graph.outputs) needed.insert(output.name);
  auto is_orphan = [&](const std::string& name) {
    return read_by_source_.contains(name) && !needed.contains(name);
  };
  std::vector<onnx::NodeProto> kept;
  for (onnx::NodeProto& node : graph.nodes | std::views::reverse) {
    if (std::ranges::all_of(node.outputs, is_orphan)) continue;
    for (const std::string& name : names_used_by(node)) needed.insert(name);
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);

  Names dropped;
  std::erase_if(graph.initializers, [&](const onnx::TensorProto& tensor) {
    return is_orphan(tensor.name) && dropped.insert(tensor.name).second;
  });
  return dropped;
}

onnx::Model Rewrite::finish() && {
  onnx::GraphProto& graph = model_.graph;
  graph.nodes.insert(graph.nodes.begin(), prologue_.begin(), prologue_.end());
  Names dropped = drop_orphans(graph);
  // Old files had to list every initializer as an input. In new ones that would make it a variable.
  if (model_.ir_version < kFirstIrWithPlainInitializers) {
    for (const onnx::TensorProto& tensor : graph.initializers) dropped.insert(tensor.name);
  }
  std::erase_if(graph.inputs, [&](const onnx::ValueInfo& input) { return dropped.contains(input.name); });
  model_.ir_version = std::max(model_.ir_version, onnx::ir_version_for(model_.opsets[""]));
  return std::move(model_);
}

std::string without_fields(std::string_view wire, std::initializer_list<uint64_t> numbers) {
  std::string rest;
  onnx::for_each_field(wire, [&](const onnx::Field& field) {
    if (std::ranges::count(numbers, field.number) == 0) rest += field.whole;
  });
  return rest;
}

}  // namespace nybble::quantize
