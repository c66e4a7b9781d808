#include "onnx/writer.h"

#include <utility>

#include "base/arithmetic.h"
#include "onnx/wire.h"

namespace nybble::onnx {
namespace {

uint64_t tag(int number, WireType type) {
  return static_cast<uint64_t>(number) << 3 | static_cast<int>(type);
}

// Each writes the value's field and returns its AttributeType.
int put(Message& message, float value) {
  message.real(2, value);
  return 1;
}
int put(Message& message, int64_t value) {
  message.integer(3, value);
  return 2;
}
int put(Message& message, const std::string& value) {
  message.bytes(4, value);
  return 3;
}
int put(Message& message, const Tensor& value) {
  message.bytes(5, encode_tensor("", value));
  return 4;
}
int put(Message& message, const EncodedGraph& graph) {
  message.bytes(6, graph.bytes);
  return 5;
}
int put(Message& message, const std::vector<float>& values) {
  for (float value : values) message.real(7, value);
  return 6;
}
int put(Message& message, const std::vector<int64_t>& values) {
  for (int64_t value : values) message.integer(8, value);
  return 7;
}
int put(Message& message, const std::vector<std::string>& values) {
  for (const std::string& value : values) message.bytes(9, value);
  return 8;
}

}  // namespace

void Message::varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
  bytes_.push_back(static_cast<char>(value));
}

Message& Message::integer(int number, int64_t value) {
  varint(tag(number, WireType::Varint));
  varint(static_cast<uint64_t>(value));
  return *this;
}

Message& Message::real(int number, float value) {
  varint(tag(number, WireType::Fixed32));
  return append({reinterpret_cast<const char*>(&value), sizeof value});
}

Message& Message::bytes(int number, std::string_view payload) {
  return header(number, std::ssize(payload)).append(payload);
}

Message& Message::header(int number, int64_t size) {
  varint(tag(number, WireType::Bytes));
  varint(static_cast<uint64_t>(size));
  return *this;
}

Message& Message::append(std::string_view fields) {
  bytes_.append(fields);
  return *this;
}

std::string encode_node(const NodeSpec& node) {
  Message message;
  for (const std::string& input : node.inputs) message.bytes(1, input);
  for (const std::string& output : node.outputs) message.bytes(2, output);
  if (!node.name.empty()) message.bytes(3, node.name);
  message.bytes(4, node.op_type);
  for (const auto& [name, value] : node.attributes) {
    Message attribute;
    attribute.bytes(1, name);
    const int type = std::visit([&](const auto& held) { return put(attribute, held); }, value);
    message.bytes(5, attribute.integer(20, type).str());
  }
  if (!node.domain.empty()) message.bytes(7, node.domain);
  return message.str();
}

std::string encode_tensor(std::string_view name, const Tensor& tensor) {
  Message message;
  for (int64_t size : tensor.shape()) message.integer(1, size);
  return message.integer(2, static_cast<int>(tensor.dtype())).bytes(8, name).bytes(9, raw_data(tensor)).str();
}

std::string encode_value_info(const ValueInfo& info) {
  Message message;
  message.bytes(1, info.name);
  if (info.data_type == 0) return message.str();
  Message type;
  type.integer(1, info.data_type);
  if (info.shape) {
    Message shape;
    for (const auto& [size, name] : *info.shape) {
      Message dimension;
      if (size >= 0) dimension.integer(1, size);
      if (size < 0 && !name.empty()) dimension.bytes(2, name);
      shape.bytes(1, dimension.str());
    }
    type.bytes(2, shape.str());
  }
  return message.bytes(2, Message().bytes(1, type.str()).str()).str();
}

ValueInfo value_info(std::string name, DType dtype, const Shape& shape) {
  ValueInfo info{std::move(name), static_cast<int>(dtype), std::vector<Dimension>()};
  for (int64_t size : shape) info.shape->push_back({size});
  return info;
}

std::string raw_data(const Tensor& tensor) {
  const int bits = bits_of(tensor.dtype());
  if (bits != 2 && bits != 4) return {tensor.data<char>(), static_cast<size_t>(tensor.byte_size())};
  std::string packed(ceil_div(tensor.size() * bits, 8), '\0');
  for (int64_t i = 0; i < tensor.size(); ++i) {
    char& byte = packed[i * bits / 8];
    byte = static_cast<char>(byte | (tensor.data<uint8_t>()[i] & ((1 << bits) - 1)) << (i * bits % 8));
  }
  return packed;
}

int64_t ir_version_for(int64_t opset) {
  constexpr std::pair<int64_t, int64_t> kFirstOpsets[] = {{25, 13}, {24, 12}, {23, 11}, {21, 10},
                                                          {19, 9},  {15, 8},  {12, 7}};
  for (const auto& [first, version] : kFirstOpsets) {
    if (opset >= first) return version;
  }
  return 6;  // Older versions want every initializer listed as an input.
}

void ModelWriter::add_input(const ValueInfo& info) { graph_.bytes(11, encode_value_info(info)); }

void ModelWriter::add_output(const ValueInfo& info) { graph_.bytes(12, encode_value_info(info)); }

void ModelWriter::add_initializer(std::string_view name, const Tensor& tensor) {
  graph_.bytes(5, encode_tensor(name, tensor));
}

void ModelWriter::add_node(const NodeSpec& node) {
  opsets_.emplace(node.domain, 1);
  graph_.bytes(1, encode_node(node));
}

void ModelWriter::open_subgraph() { enclosing_.push_back(std::exchange(graph_, {})); }

EncodedGraph ModelWriter::close_subgraph() {
  const Message inner = std::exchange(graph_, std::move(enclosing_.back()));
  enclosing_.pop_back();
  return {Message().bytes(2, "body").append(inner.str()).str()};
}

std::string ModelWriter::bytes() const {
  const std::string name = Message().bytes(2, "main").str();
  Message model;
  model.integer(1, ir_version_for(opsets_.at(""))).bytes(2, "nybble");
  model.header(7, std::ssize(name) + std::ssize(graph_.str())).append(name).append(graph_.str());
  for (const auto& [domain, version] : opsets_)
    model.bytes(8, Message().bytes(1, domain).integer(2, version).str());
  return model.str();
}

}  // namespace nybble::onnx
