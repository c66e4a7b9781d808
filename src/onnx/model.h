// An ONNX file's contents as plain structs. Each `wire` is the message as stored, which lets a
// writer keep the fields that are not parsed here.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/tensor.h"

namespace nybble::onnx {

struct TensorProto {
  std::string name;
  int64_t data_type = 0;
  Shape dims;
  std::optional<std::string_view> raw;  // In the model or in its external data; else typed fields hold it.
  std::shared_ptr<const void> owner;    // Of `raw` and `wire`, for as long as this struct is copied around.
  std::shared_ptr<const MappedFile> file;  // That holds `raw`, if one does.
  std::string_view wire;
};

struct GraphProto;

struct Attribute {
  std::string name;
  std::string reference;  // In a function's body: the caller's attribute that stands for this one.
  // A single value is a list of one.
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::optional<TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;  // Empty for the default one, however the file spells it.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::string_view wire;
  std::string overload;  // Tells apart functions of one name.

  const Attribute* attribute(std::string_view attribute_name) const;
  std::string label() const;  // Its name, or its first output's if it has none.
};

struct Dimension {
  int64_t size = -1;  // Negative if it varies.
  std::string name;
};

struct ValueInfo {
  std::string name;
  int64_t data_type = 0;  // 0 unless it is a tensor.
  std::optional<std::vector<Dimension>> shape;
  std::string_view wire;
  // Set for a container: a sequence of such tensors, an optional one, or an optional sequence.
  std::shared_ptr<const ValueInfo> piece;
  bool is_sequence = false;
  bool is_optional = false;

  bool admits(const Shape& sizes) const;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> value_infos;  // Of other tensors.
  std::string_view wire;
};

using Opsets = std::map<std::string, int64_t, std::less<>>;  // By domain.

struct FunctionProto {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attributes;  // Those that have no default.
  std::vector<Attribute> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct Model {
  std::string label;  // What messages call it: its path, or "the model".
  int64_t ir_version = 0;
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::string_view wire;
  std::shared_ptr<const void> owner;
  std::vector<std::shared_ptr<const MappedFile>> files;  // The model's own, and its external data.
};

// Weights stay in the mapped files until they are loaded.
Model read_model(const std::filesystem::path& path);
Model read_model_bytes(std::string bytes);
// One serialised TensorProto, as in the folders of ONNX's test cases.
Tensor read_tensor_file(const std::filesystem::path& path);

// Throws, naming the tensor, unless its type is supported and its data matches its shape.
DType check_tensor(const TensorProto& proto);
// The bytes that its type and shape take, if the type is supported.
std::optional<int64_t> stored_size(const TensorProto& proto);
Tensor load_tensor(const TensorProto& proto);
DType dtype_of(int64_t data_type);  // Throws, naming the type, if it is not supported.

// Appends the node's inputs, and the names that its subgraphs read from the graphs around them.
void collect_reads(const NodeProto& node, std::vector<std::string_view>& names);
// The positions of the nodes, each after those that make its inputs. Throws on a cycle.
std::vector<size_t> execution_order(const std::vector<NodeProto>& nodes);

}  // namespace nybble::onnx
