#include <algorithm>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/os/files.h"
#include "ir/limits.h"
#include "onnx/limits.h"
#include "onnx/model.h"
#include "onnx/wire.h"

namespace nybble::onnx {
namespace {

namespace fs = std::filesystem;

// Files that people often have in place of a model.
void reject_lookalikes(std::string_view bytes) {
  const std::string_view visible =
      bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), bytes.size()));
  const char* kind = nullptr;
  if (bytes.empty()) {
    kind = "empty";
  } else if (visible.starts_with("version https://git-lfs")) {
    kind = "a Git LFS pointer; fetch the real file with `git lfs pull`";
  } else if (visible.starts_with("<")) {
    kind = "an HTML or XML page, probably saved by a failed download";
  } else if (bytes.starts_with("PK\x03\x04")) {
    kind = "a zip archive, such as a PyTorch checkpoint; export it to ONNX first";
  } else if (bytes.size() > 9 && bytes.substr(5, 4) == std::string_view("\0\0\0{", 4)) {
    kind = "a safetensors file, which holds weights but no graph";
  } else if (bytes.starts_with("GGUF")) {
    kind = "a GGUF file";
  } else if (bytes.starts_with("\x93NUMPY")) {
    kind = "a NumPy array";
  } else if (bytes.starts_with("\x1f\x8b")) {
    kind = "compressed with gzip; unpack it first";
  }
  if (kind != nullptr) fail(ErrorKind::InvalidModel, "not an ONNX model: it is {}", kind);
}

std::string domain_from(std::string_view name) { return std::string(name == "ai.onnx" ? "" : name); }

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

void append_integers(const Field& field, std::vector<int64_t>& values) {
  for (uint64_t value : field.repeated(WireType::Varint)) values.push_back(static_cast<int64_t>(value));
}

class Reader {
 public:
  Reader(Model& model, fs::path path) : model_(model), path_(std::move(path)) {}

  void read_model() {
    reject_lookalikes(model_.wire);
    bool has_graph = false;
    for_each_counted_field(model_.wire, [&](const Field& field) {
      switch (field.number) {
        case 1: model_.ir_version = field.integer(); break;
        case 7:
          model_.graph = read_graph(field.bytes());
          has_graph = true;
          break;
        case 8: read_opset(field.bytes(), model_.opsets); break;
        case 25: model_.functions.push_back(read_function(field.bytes())); break;
        default: break;
      }
    });
    if (!has_graph) fail(ErrorKind::InvalidModel, "not an ONNX model: it has no graph");
    if (model_.opsets.empty()) fail(ErrorKind::InvalidModel, "the model names no opset; it may be truncated");
    check_expansion(model_);
  }

  TensorProto read_tensor(std::string_view message) {
    TensorProto tensor{.owner = model_.owner, .wire = message};
    std::map<std::string_view, std::string_view> external;
    bool is_external = false;
    for_each_field(message, [&](const Field& field) {
      switch (field.number) {
        case 1: append_integers(field, tensor.dims); break;
        case 2: tensor.data_type = field.integer(); break;
        case 8: tensor.name = field.bytes(); break;
        case 9: tensor.raw = field.bytes(); break;
        case 13: {
          std::string_view key;
          std::string_view value;
          for_each_field(field.bytes(),
                         [&](const Field& part) { (part.number == 1 ? key : value) = part.bytes(); });
          external[key] = value;
          break;
        }
        case 14: is_external = field.integer() == 1; break;
        default: break;
      }
    });
    if (!model_.files.empty()) tensor.file = model_.files.front();
    try {
      check_rank(std::ssize(tensor.dims));
      if (is_external) attach_external_data(external, tensor);
    } catch (const Error& error) {
      throw error.within(text("tensor '{}'", tensor.name));
    }
    return tensor;
  }

 private:
  // For messages whose fields each become a struct, which is far larger than the field can be. They are
  // counted before any is made.
  template <class Visit>
  void for_each_counted_field(std::string_view message, Visit visit) {
    for_each_field(message, [&](const Field&) {
      if (++field_count_ > kMaxFields)
        fail(ErrorKind::Unsupported, "the graph is described by over {} fields", kMaxFields);
    });
    for_each_field(message, visit);
  }

  static void read_opset(std::string_view message, Opsets& opsets) {
    std::string domain;
    int64_t version = 0;
    for_each_field(message, [&](const Field& field) {
      if (field.number == 1) domain = domain_from(field.bytes());
      if (field.number == 2) version = field.integer();
    });
    opsets[domain] = std::max(opsets[domain], version);
  }

  std::shared_ptr<const MappedFile> open_external(std::string_view location) {
    if (const auto found = external_files_.find(location); found != external_files_.end())
      return found->second;
    if (path_.empty())
      fail(ErrorKind::InvalidModel, "its data is in '{}', so the model must be opened by its path", location);
    const fs::path relative(location);
    if (location.empty() || location.find('\0') != std::string_view::npos || relative.has_root_path() ||
        std::ranges::count(relative, "..") > 0) {
      fail(ErrorKind::InvalidModel, "external data '{}' is outside the model's folder", location);
    }
    // A hub's cache links the model and its data into another folder, so that one is allowed too.
    std::error_code failure;
    const fs::path given = os::resolved_path(fs::absolute(path_, failure).parent_path(), failure);
    const fs::path resolved = os::resolved_path(path_, failure).parent_path();
    const bool only_by_target = !os::stamp_of(given / relative) && os::stamp_of(resolved / relative);
    const fs::path target = os::resolved_path((only_by_target ? resolved : given) / relative, failure);
    if (target.empty())
      fail(ErrorKind::Io, "cannot open external data '{}': {}", location, failure.message());
    if (!is_inside(target, given) && !is_inside(target, resolved)) {
      fail(ErrorKind::InvalidModel, "external data '{}' links outside the model's folder", location);
    }
    return external_files_[location] = model_.files.emplace_back(std::make_shared<MappedFile>(target));
  }

  void attach_external_data(std::map<std::string_view, std::string_view>& entries, TensorProto& tensor) {
    auto number = [&](std::string_view key, uint64_t value) {
      const std::string_view digits = entries[key];
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
      if (!digits.empty() && (error != std::errc() || end != digits.data() + digits.size())) {
        fail(ErrorKind::InvalidModel, "external data has the {} '{}'", key, digits);
      }
      return value;
    };
    tensor.file = open_external(entries["location"]);
    const std::string_view bytes = tensor.file->bytes();
    const uint64_t offset = number("offset", 0);
    uint64_t length = number("length", 0);
    if (length == 0) length = stored_size(tensor).value_or(0);
    if (offset > bytes.size() || length > bytes.size() - offset) {
      fail(ErrorKind::InvalidModel, "{} bytes at offset {} run past the end of '{}', which has {}", length,
           offset, entries["location"], bytes.size());
    }
    tensor.raw = bytes.substr(offset, length);
  }

  Attribute read_attribute(std::string_view message) {
    Attribute attribute;
    int64_t type = 0;
    for_each_counted_field(message, [&](const Field& field) {
      switch (field.number) {
        case 1: attribute.name = field.bytes(); break;
        case 2:
        case 7:
          for (uint64_t bits : field.repeated(WireType::Fixed32))
            attribute.reals.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
          break;
        case 3:
        case 8: append_integers(field, attribute.integers); break;
        case 4:
        case 9: attribute.strings.emplace_back(field.bytes()); break;
        case 5: attribute.tensor = read_tensor(field.bytes()); break;
        case 6: attribute.graph = std::make_shared<GraphProto>(read_graph(field.bytes())); break;
        case 20: type = field.integer(); break;
        case 21: attribute.reference = field.bytes(); break;
        default: break;
      }
    });
    // Writers that use proto3 leave out a value that is zero or empty.
    if (type == 1) attribute.reals.resize(1);
    if (type == 2) attribute.integers.resize(1);
    if (type == 3) attribute.strings.resize(1);
    return attribute;
  }

  NodeProto read_node(std::string_view message) {
    NodeProto node{.wire = message};
    for_each_counted_field(message, [&](const Field& field) {
      switch (field.number) {
        case 1: node.inputs.emplace_back(field.bytes()); break;
        case 2: node.outputs.emplace_back(field.bytes()); break;
        case 3: node.name = field.bytes(); break;
        case 4: node.op_type = field.bytes(); break;
        case 5: node.attributes.push_back(read_attribute(field.bytes())); break;
        case 7: node.domain = domain_from(field.bytes()); break;
        case 8: node.overload = field.bytes(); break;
        default: break;
      }
    });
    return node;
  }

  static void read_tensor_type(std::string_view message, ValueInfo& info) {
    for_each_field(message, [&](const Field& field) {
      if (field.number == 1) info.data_type = field.integer();
      if (field.number != 2) return;
      info.shape.emplace();
      for_each_field(field.bytes(), [&](const Field& axis) {
        if (info.shape->size() == kMaxRank)
          fail(ErrorKind::Unsupported, "tensor '{}': its rank is over the limit of {}", info.name, kMaxRank);
        Dimension& dimension = info.shape->emplace_back();
        for_each_field(axis.bytes(), [&](const Field& part) {
          if (part.number == 1) dimension.size = part.integer();
          if (part.number == 2) dimension.name = part.bytes();
        });
      });
    });
  }

  // Maps, and containers nested in other ways, are left without a type.
  static void read_type(std::string_view message, ValueInfo& info) {
    for_each_field(message, [&](const Field& type) {
      const bool is_contained = info.is_sequence || info.is_optional;
      if (type.number == 1 && is_contained) {
        ValueInfo piece{info.name};
        read_tensor_type(type.bytes(), piece);
        info.piece = std::make_shared<const ValueInfo>(std::move(piece));
      } else if (type.number == 1) {
        read_tensor_type(type.bytes(), info);
      } else if ((type.number == 4 && !info.is_sequence) || (type.number == 9 && !is_contained)) {
        (type.number == 4 ? info.is_sequence : info.is_optional) = true;
        for_each_field(type.bytes(), [&](const Field& element) {
          if (element.number == 1) read_type(element.bytes(), info);
        });
      }
    });
  }

  static ValueInfo read_value_info(std::string_view message) {
    ValueInfo info{.wire = message};
    for_each_field(message, [&](const Field& field) {
      if (field.number == 1) info.name = field.bytes();
      if (field.number == 2) read_type(field.bytes(), info);
    });
    return info;
  }

  GraphProto read_graph(std::string_view message) {
    if (++nesting_ > kMaxNesting)
      fail(ErrorKind::Unsupported, "graphs are nested more than {} deep", kMaxNesting);
    GraphProto graph{.wire = message};
    for_each_counted_field(message, [&](const Field& field) {
      switch (field.number) {
        case 1: graph.nodes.push_back(read_node(field.bytes())); break;
        case 5: graph.initializers.push_back(read_tensor(field.bytes())); break;
        case 11: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case 13: graph.value_infos.push_back(read_value_info(field.bytes())); break;
        case 15: fail(ErrorKind::Unsupported, "sparse initializers are not supported");
        default: break;
      }
    });
    --nesting_;
    return graph;
  }

  FunctionProto read_function(std::string_view message) {
    FunctionProto function;
    for_each_counted_field(message, [&](const Field& field) {
      switch (field.number) {
        case 1: function.name = field.bytes(); break;
        case 4: function.inputs.emplace_back(field.bytes()); break;
        case 5: function.outputs.emplace_back(field.bytes()); break;
        case 6: function.attributes.emplace_back(field.bytes()); break;
        case 7: function.nodes.push_back(read_node(field.bytes())); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: function.domain = domain_from(field.bytes()); break;
        case 11: function.defaults.push_back(read_attribute(field.bytes())); break;
        case 13: function.overload = field.bytes(); break;
        default: break;
      }
    });
    return function;
  }

  Model& model_;
  fs::path path_;
  std::map<std::string_view, std::shared_ptr<const MappedFile>> external_files_;
  int nesting_ = 0;
  int64_t field_count_ = 0;
};

Model over_file(const fs::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  return {.label = path.string(), .wire = file->bytes(), .owner = file, .files = {file}};
}

Model parse(Model model, const fs::path& path) {
  try {
    Reader(model, path).read_model();
  } catch (const Error& error) {
    throw error.within(model.label);
  }
  return model;
}

}  // namespace

// A model that is replaced meanwhile is an error, since the external data may already be its successor's.
Model read_model(const fs::path& path) {
  Model model = over_file(path);
  const std::shared_ptr<const MappedFile> file = model.files.front();
  file->read([&] { model = parse(std::move(model), path); });
  return model;
}

Model read_model_bytes(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return parse({.label = "the model", .wire = *owner, .owner = owner}, {});
}

Tensor read_tensor_file(const fs::path& path) {
  Model holder = over_file(path);
  try {
    TensorProto proto;
    holder.files.front()->read([&] { proto = Reader(holder, path).read_tensor(holder.wire); });
    Tensor tensor;
    proto.file->read([&] { tensor = load_tensor(proto).clone(); });
    return tensor;
  } catch (const Error& error) {
    throw error.within(holder.label);
  }
}

}  // namespace nybble::onnx
