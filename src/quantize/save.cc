#include "quantize/save.h"

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/cancel.h"
#include "base/os/files.h"
#include "onnx/wire.h"
#include "onnx/writer.h"

namespace nybble::quantize {
namespace {

namespace fs = std::filesystem;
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

fs::path data_path_of(const fs::path& path) { return path.string() + ".data"; }

// Two files cannot be renamed at once, and the old model must never meet the new weights. So an interim
// model, which finds the new weights under a second name, takes its place before they take the old ones'.
void replace_model_and_data(const onnx::Model& model, const fs::path& path, AtomicFile& file,
                            AtomicFile& data) {
  const fs::path second_name = data_path_of(path).string() + data.finish().stem().string();
  AtomicFile interim(path);
  Encoder encoder(second_name.filename().string());
  read_files(model.files, [&] { encoder.encode(model).write(interim); });
  interim.finish();
  std::error_code error;
  try {
    fs::create_hard_link(os::system_path(data.finish()), os::system_path(second_name), error);
    if (error) write_file(second_name, MappedFile(data.finish()).bytes());  // FAT has no links.
    os::sync_folder(path.parent_path());
    interim.commit();
  } catch (...) {
    remove_file(second_name);
    throw;
  }
  try {
    for (AtomicFile* next : {&data, &file}) {
      os::sync_folder(path.parent_path());
      next->commit();
    }
  } catch (const Error& failure) {
    throw failure.within(
        text("{} is the new model, but keeps its weights in {}", path.string(), second_name.string()));
  }
  os::sync_folder(path.parent_path());
  remove_file(second_name);
}

}  // namespace

void check_destination(const onnx::Model& model, const fs::path& path, bool external_data,
                       std::span<const fs::path> other_inputs) {
  std::vector outputs = {path};
  if (external_data) outputs.push_back(data_path_of(path));
  require_separate_files(other_inputs, outputs);
  for (const fs::path& output : outputs) {
    for (const auto& file : model.files) {
      if (are_same_file(file->path(), output))
        fail(ErrorKind::InvalidArgument, "the output {} would replace the float model's file {}",
             output.string(), file->path().string());
    }
    if (fs::is_directory(status_of(output)))
      fail(ErrorKind::Io, "cannot write {}: it is a folder", output.string());
    const AtomicFile trial(output);
  }
}

int64_t saved_size(const onnx::Model& model, bool external_data) {
  constexpr size_t kLongestFileName = 255;
  Encoder encoder(std::string(external_data ? kLongestFileName : 0, 'x'));
  const int64_t size = encoder.encode(model).size();
  if (size > kLargestMessage && !external_data) return saved_size(model, true);
  return size + encoder.external_data().size();
}

int64_t save_model(const onnx::Model& model, const fs::path& path, bool external_data,
                   std::span<const fs::path> other_inputs) {
  Encoder encoder(external_data ? data_path_of(path).filename().string() : "");
  Rope rope;
  read_files(model.files, [&] { rope = encoder.encode(model); });
  if (rope.size() > kLargestMessage) {
    if (external_data) fail(ErrorKind::Unsupported, "the model is over 2 GB even without its weights");
    return save_model(model, path, true, other_inputs);
  }
  const Rope& weights = encoder.external_data();
  check_destination(model, path, weights.size() > 0, other_inputs);
  AtomicFile file(path);
  read_files(model.files, [&] { rope.write(file); });
  file.finish();
  if (weights.size() == 0) {
    file.commit();
    return rope.size();
  }
  AtomicFile data(data_path_of(path));
  read_files(model.files, [&] { weights.write(data); });
  if (fs::exists(status_of(path))) {
    replace_model_and_data(model, path, file, data);
  } else {
    data.commit();  // First, so that the model never appears without it.
    os::sync_folder(path.parent_path());
    file.commit();
  }
  return rope.size() + weights.size();
}

}  // namespace nybble::quantize
