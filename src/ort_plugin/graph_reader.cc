#include "ort_plugin/graph_reader.h"

#include <algorithm>

#include "onnx/importer.h"

namespace nybble::ort_plugin {
namespace {

std::string domain_named(const std::string& name) { return name == "ai.onnx" ? "" : name; }

std::vector<std::string> names_of_values(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) names.push_back(value != nullptr ? value.GetName() : "");
  return names;
}

// Anything but a tensor is left without a type.
onnx::ValueInfo read_type(const std::string& name, Ort::ConstTypeInfo type) {
  onnx::ValueInfo info{name};
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return info;
  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  info.data_type = onnx_type_of(tensor.GetElementType());
  if (!tensor.HasShape()) return info;
  info.shape.emplace();
  for (const int64_t size : tensor.GetShape()) info.shape->push_back({size});
  return info;
}

onnx::ValueInfo read_value(Ort::ConstValueInfo value) {
  const OrtTypeInfo* known = nullptr;
  const Ort::Status ignored(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
  const Ort::ConstTypeInfo type(known);
  // Between nodes, ONNX Runtime has no way to move an optional to another device.
  if (known == nullptr || type.GetONNXType() != ONNX_TYPE_OPTIONAL || !value.IsRequiredGraphInput())
    return read_type(value.GetName(), type);
  const onnx::ValueInfo piece =
      read_type(value.GetName(), type.GetOptionalTypeInfo().GetOptionalElementType().GetConst());
  return {.name = piece.name, .piece = std::make_shared<onnx::ValueInfo>(piece), .is_optional = true};
}

onnx::TensorProto with_own_copy(onnx::TensorProto proto) {
  const std::string_view bytes = proto.raw.value_or("");
  const std::shared_ptr<std::byte> copy = allocate_bytes(std::ssize(bytes));
  bytes.copy(reinterpret_cast<char*>(copy.get()), bytes.size());
  proto.raw.emplace(reinterpret_cast<const char*>(copy.get()), bytes.size());
  proto.owner = copy;
  return proto;
}

onnx::Model header_of(Ort::ConstGraph graph) {
  onnx::Model header{.label = "nybble", .ir_version = graph.GetOnnxIRVersion()};
  for (const auto& [domain, version] : graph.GetOperatorSets()) header.opsets[domain_named(domain)] = version;
  return header;
}

void collect_operator_nodes(Ort::ConstNode node, std::vector<onnx::NodeProto>& nodes) {
  nodes.push_back({.op_type = node.GetOperatorType(), .domain = domain_named(node.GetDomain())});
  for (const Ort::AttrNameSubgraph& body : node.GetSubgraphs()) {
    for (const Ort::ConstNode& inner : body.sub_graph.GetNodes()) collect_operator_nodes(inner, nodes);
  }
}

class GraphReader {
 public:
  GraphReader(Ort::ConstGraph graph, Weights weights)
      : graph_(graph), weights_(weights), model_path_(graph.GetModelPath()) {}

  SourceGraph read() {
    result_.header = header_of(graph_);
    for (const Ort::ConstNode& node : graph_.GetNodes()) add_node(node);
    for (const std::string& name : names_of_values(graph_.GetOutputs())) result_.outputs.insert(name);
    return std::move(result_);
  }

 private:
  void add_node(Ort::ConstNode node) {
    onnx::NodeProto& proto = result_.nodes.emplace_back(outline_of(node));
    std::string& refusal = result_.refusals.emplace_back();
    if (const std::string owner = node.GetEpName(); !owner.empty() && weights_ == Weights::Borrowed)
      refusal = text("{} has taken it", owner);
    try {
      for (const auto& values : {node.GetInputs(), node.GetImplicitInputs(), node.GetOutputs()}) {
        for (const Ort::ConstValueInfo& value : values) add_value(value);
      }
      proto.attributes = read_attributes(node);
    } catch (const Error& error) {
      if (weights_ == Weights::Kept) throw;
      refusal = error.what();
    }
    // A refused node's bodies are not looked into, but what they read still orders the nodes.
    for (const std::string& name : names_of_values(node.GetImplicitInputs())) {
      if (!refusal.empty()) proto.inputs.push_back(name);
    }
  }

  void add_value(Ort::ConstValueInfo value) {
    if (value == nullptr || result_.values.contains(value.GetName())) return;
    if (value.IsConstantInitializer()) result_.constants[value.GetName()] = read_initializer(value);
    result_.values[value.GetName()] = read_value(value);
  }

  static onnx::NodeProto outline_of(Ort::ConstNode node) {
    return {node.GetName(), node.GetOperatorType(), domain_named(node.GetDomain()),
            names_of_values(node.GetInputs()), names_of_values(node.GetOutputs())};
  }

  std::vector<onnx::Attribute> read_attributes(Ort::ConstNode node) {
    std::vector<onnx::Attribute> attributes;
    for (const auto& [name, body] : node.GetSubgraphs())
      attributes.push_back({.name = name, .graph = std::make_shared<onnx::GraphProto>(read_body(body))});
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (std::ranges::count(attributes, attribute.GetName(), &onnx::Attribute::name) == 0)
        attributes.push_back(read_attribute(attribute));
    }
    return attributes;
  }

  static onnx::Attribute read_attribute(Ort::ConstOpAttr source) {
    onnx::Attribute attribute{source.GetName()};
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    Ort::Status status(Ort::GetApi().OpAttr_GetType(source, &type));
    Ort::Value tensor;
    switch (type) {
      case ORT_OP_ATTR_INT: status = source.GetValue(attribute.integers.emplace_back()); break;
      case ORT_OP_ATTR_FLOAT: status = source.GetValue(attribute.reals.emplace_back()); break;
      case ORT_OP_ATTR_STRING: status = source.GetValue(attribute.strings.emplace_back()); break;
      case ORT_OP_ATTR_INTS: status = source.GetValueArray(attribute.integers); break;
      case ORT_OP_ATTR_FLOATS: status = source.GetValueArray(attribute.reals); break;
      case ORT_OP_ATTR_STRINGS: status = source.GetValueArray(attribute.strings); break;
      case ORT_OP_ATTR_TENSOR: status = source.GetTensorAttributeAsOrtValue(tensor); break;
      default: return attribute;  // A type or a sparse tensor, of which a file gives only the name too.
    }
    if (!status.IsOK())
      fail(ErrorKind::Unsupported, "attribute '{}': {}", attribute.name, status.GetErrorMessage());
    if (tensor != nullptr) attribute.tensor = with_own_copy(describe_tensor(tensor.GetConst()));
    return attribute;
  }

  onnx::GraphProto read_body(Ort::ConstGraph body) {
    onnx::GraphProto proto;
    for (const Ort::ConstValueInfo& value : body.GetInputs()) proto.inputs.push_back(read_value(value));
    for (const Ort::ConstValueInfo& value : body.GetOutputs()) proto.outputs.push_back(read_value(value));
    for (const Ort::ConstValueInfo& value : body.GetInitializers())
      proto.initializers.push_back(read_initializer(value));
    for (const Ort::ConstNode& node : body.GetNodes())
      proto.nodes.emplace_back(outline_of(node)).attributes = read_attributes(node);
    return proto;
  }

  onnx::TensorProto read_initializer(Ort::ConstValueInfo info) {
    // Of external data this touches no page, but has ONNX Runtime check the path.
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    onnx::TensorProto proto = describe_tensor(value);
    proto.name = info.GetName();
    if (weights_ == Weights::Borrowed) return proto;
    Ort::ExternalInitializerInfo external(nullptr);
    Ort::ThrowOnError(info.GetExternalInitializerInfo(external));
    if (external == nullptr || model_path_.empty()) return with_own_copy(std::move(proto));
    proto.file = mapped(model_path_.parent_path() / external.GetFilePath());
    proto.raw = proto.file->bytes().substr(external.GetFileOffset(), proto.raw.value_or("").size());
    return proto;
  }

  std::shared_ptr<const MappedFile> mapped(const std::filesystem::path& path) {
    auto& files = result_.header.files;
    const auto found = std::ranges::find(files, path, &MappedFile::path);
    return found != files.end() ? *found : files.emplace_back(std::make_shared<MappedFile>(path));
  }

  Ort::ConstGraph graph_;
  Weights weights_;
  std::filesystem::path model_path_;
  SourceGraph result_;
};

}  // namespace

SourceGraph read_graph(Ort::ConstGraph graph, Weights weights) { return GraphReader(graph, weights).read(); }

bool has_operators_of(Ort::ConstNode node, Ort::ConstGraph body) try {
  onnx::Model model = header_of(body);
  collect_operator_nodes(node, model.graph.nodes);
  onnx::check_support(model);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace nybble::ort_plugin
