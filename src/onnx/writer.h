// Builds ONNX models as bytes. Nothing is validated here: reading the result back does that.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "onnx/model.h"

namespace nybble::onnx {

// A protobuf message, written one field after another.
class Message {
 public:
  Message& integer(int number, int64_t value);
  Message& real(int number, float value);
  Message& bytes(int number, std::string_view payload);
  // The start of a field whose `size` bytes of payload the caller writes next.
  Message& header(int number, int64_t size);
  Message& append(std::string_view fields);

  const std::string& str() const { return bytes_; }

 private:
  void varint(uint64_t value);

  std::string bytes_;
};

struct EncodedGraph {
  std::string bytes;
};

using AttributeValue = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                                    std::vector<std::string>, Tensor, EncodedGraph>;

struct NodeSpec {
  std::string op_type;
  std::vector<std::string> inputs;  // An empty name is an absent input.
  std::vector<std::string> outputs;
  std::map<std::string, AttributeValue> attributes;
  std::string domain;
  std::string name;
};

std::string encode_node(const NodeSpec& node);
std::string encode_tensor(std::string_view name, const Tensor& tensor);
// Leaves the type out if `data_type` is 0, and the shape if there is none.
std::string encode_value_info(const ValueInfo& info);

ValueInfo value_info(std::string name, DType dtype, const Shape& shape);  // A negative size varies.
// As ONNX stores it: types of under 8 bits are packed.
std::string raw_data(const Tensor& tensor);
int64_t ir_version_for(int64_t opset);  // The oldest that has this opset of the default domain.

class ModelWriter {
 public:
  explicit ModelWriter(int64_t opset) : opsets_{{"", opset}} {}

  void add_input(const ValueInfo& info);
  // nybble needs only the name; the ONNX checker also wants a type and a shape.
  void add_output(const ValueInfo& info);
  void add_initializer(std::string_view name, const Tensor& tensor);
  void add_node(const NodeSpec& node);  // Imports version 1 of a domain that is new.

  // What is added between these two goes into a graph for an attribute.
  void open_subgraph();
  EncodedGraph close_subgraph();

  std::string bytes() const;  // For read_model_bytes, or for a file.

 private:
  Opsets opsets_;
  Message graph_;
  std::vector<Message> enclosing_;
};

}  // namespace nybble::onnx
