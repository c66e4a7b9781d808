#include "quantize/save.h"

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/cancel.h"
#include "onnx/wire.h"
#include "onnx/writer.h"

namespace nybble::quantize {
namespace {

using onnx::Field, onnx::for_each_field, onnx::Message;

constexpr int64_t kLargestMessage = (int64_t{1} << 31) - 1024;
constexpr int64_t kSmallestExternal = 1024;  // Shape inference cannot read external data.
constexpr int64_t kExternalAlignment = 4096;
constexpr size_t kWriteChunk = size_t{8} << 20;

// The bytes of a file, with the large parts borrowed.
class Rope {
 public:
  int64_t size() const { return size_; }

  void add(const Message& message) { add_piece({message.str()}); }
  void borrow(std::string_view bytes, const MappedFile* file = nullptr) { add_piece({{}, bytes, file}); }
  void nest(int number, Rope inner) {
    add(Message().header(number, inner.size()));
    for (Piece& piece : inner.pieces_) add_piece(std::move(piece));
  }
  void borrow_fields_except(std::string_view wire, std::initializer_list<uint64_t> numbers) {
    for_each_field(wire, [&](const Field& field) {
      if (std::ranges::count(numbers, field.number) == 0) borrow(field.whole);
    });
  }

  void write(AtomicFile& output) const {
    for (const auto& [owned, borrowed, file] : pieces_) {
      output.write(owned);
      for (size_t start = 0; start < borrowed.size(); start += kWriteChunk) {
        throw_if_cancelled();
        output.write(borrowed.substr(start, kWriteChunk));
        if (file != nullptr) file->release_pages(borrowed.substr(start, kWriteChunk));
      }
    }
  }

 private:
  struct Piece {
    std::string owned;
    std::string_view borrowed;
    const MappedFile* file = nullptr;
  };

  void add_piece(Piece piece) {
    size_ += std::ssize(piece.owned) + std::ssize(piece.borrowed);
    pieces_.push_back(std::move(piece));
  }

  std::vector<Piece> pieces_;
  int64_t size_ = 0;
};

std::string_view name_in(std::string_view value_info) {
  std::string_view name;
  for_each_field(value_info, [&](const Field& field) {
    if (field.number == 1) name = field.bytes();
  });
  return name;
}

class Encoder {
 public:
  // `location` names the file of external data; if it is empty, there is none.
  explicit Encoder(std::string location) : location_(std::move(location)) {}

  const Rope& external_data() const { return external_; }

  Rope encode(const onnx::Model& model) {
    Rope rope;
    rope.add(Message().integer(1, model.ir_version));
    rope.borrow_fields_except(model.wire, {1, 7, 8});
    rope.nest(7, encode(model.graph));
    for (const auto& [domain, version] : model.opsets)
      rope.add(Message().bytes(8, Message().bytes(1, domain).integer(2, version).str()));
    return rope;
  }

 private:
  Rope encode(const onnx::GraphProto& graph) {
    Rope rope;
    std::unordered_set<std::string_view> tensors;
    for (const onnx::NodeProto& node : graph.nodes) {
      rope.nest(1, encode(node));
      tensors.insert(node.outputs.begin(), node.outputs.end());
    }
    for (const onnx::TensorProto& tensor : graph.initializers) {
      rope.nest(5, encode(tensor));
      tensors.insert(tensor.name);
    }
    for (const onnx::ValueInfo& input : graph.inputs) rope.add(Message().bytes(11, input.wire));
    rope.borrow_fields_except(graph.wire, {1, 5, 11, 13});
    for_each_field(graph.wire, [&](const Field& field) {
      if (field.number == 13 && tensors.contains(name_in(field.bytes()))) rope.borrow(field.whole);
    });
    return rope;
  }

  Rope encode(const onnx::NodeProto& node) {
    Rope rope;
    rope.add(Message().append(onnx::encode_node({node.op_type, node.inputs, node.outputs})));
    rope.borrow_fields_except(node.wire, {1, 2, 4, 5});
    size_t position = 0;
    for_each_field(node.wire, [&](const Field& field) {
      if (field.number != 5) return;
      const onnx::Attribute& attribute = node.attributes[position++];
      Rope inner;
      inner.borrow_fields_except(field.bytes(), {5, 6});
      if (attribute.tensor) inner.nest(5, encode(*attribute.tensor));
      if (attribute.graph) inner.nest(6, encode(*attribute.graph));
      rope.nest(5, std::move(inner));
    });
    return rope;
  }

  Rope encode(const onnx::TensorProto& tensor) {
    Rope rope;
    rope.borrow_fields_except(tensor.wire, {9, 13, 14});
    if (!tensor.raw) return rope;
    const int64_t size = std::ssize(*tensor.raw);
    if (location_.empty() || size < kSmallestExternal) {
      rope.add(Message().header(9, size));
      rope.borrow(*tensor.raw, tensor.file.get());
      return rope;
    }
    const int64_t offset = round_up(external_.size(), kExternalAlignment);
    external_.add(Message().append(std::string(offset - external_.size(), '\0')));
    external_.borrow(*tensor.raw, tensor.file.get());
    for (const auto& [key, value] : {std::pair{"location", location_},
                                     {"offset", std::to_string(offset)},
                                     {"length", std::to_string(size)}}) {
      rope.add(Message().bytes(13, Message().bytes(1, key).bytes(2, value).str()));
    }
    rope.add(Message().integer(14, 1));
    return rope;
  }

  std::string location_;
  Rope external_;
};

}  // namespace

int64_t save_model(const onnx::Model& model, const std::filesystem::path& path, bool external_data) {
  for (const auto& file : model.files) file->require_unchanged();
  const std::filesystem::path data_path = path.string() + ".data";
  Encoder encoder(external_data ? data_path.filename().string() : "");
  const Rope rope = encoder.encode(model);
  if (rope.size() > kLargestMessage) {
    if (external_data) fail(ErrorKind::Unsupported, "the model is over 2 GB even without its weights");
    return save_model(model, path, true);
  }
  for (const auto& read : model.files) {
    if (std::error_code ignored;
        encoder.external_data().size() > 0 && std::filesystem::equivalent(read->path(), data_path, ignored))
      fail(ErrorKind::InvalidArgument, "the output's weights would replace the float model's, {}",
           data_path.string());
  }
  AtomicFile file(path);
  rope.write(file);
  if (encoder.external_data().size() > 0) {
    AtomicFile data(data_path);
    encoder.external_data().write(data);
    data.commit();  // First, so that the model never appears without it.
  }
  file.commit();
  return rope.size() + encoder.external_data().size();
}

}  // namespace nybble::quantize
