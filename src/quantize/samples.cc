#include "quantize/samples.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <random>
#include <set>

#include "base/npy.h"
#include "base/os/files.h"
#include "quantize/npz.h"

namespace nybble::quantize {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGeneratedLength = 32;
constexpr size_t kSkippedFilesNamed = 5;

const onnx::TensorProto* initializer_named(const onnx::Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.graph.initializers, name, &onnx::TensorProto::name);
  return found == model.graph.initializers.end() ? nullptr : &*found;
}

Tensor fitted(const Tensor& array, const onnx::ValueInfo& info) try {
  if (!info.admits(array.shape()))
    fail(ErrorKind::InvalidArgument, "the shape is {}, but must fit {}", to_string(array.shape()),
         to_string(info));
  for (int64_t i = 0; is_float(array.dtype()) && i < array.size(); ++i) {
    if (const double value = array.real(i); !std::isfinite(value))
      fail(ErrorKind::InvalidArgument, "element {} is {}", i, std::isnan(value) ? "NaN" : "infinite");
  }
  return convert_saved_array(array, onnx::dtype_of(info.data_type));
} catch (const Error& error) {
  throw error.within(text("input '{}'", info.name));
}

// The height of the smallest table in which the input is looked up.
std::optional<int64_t> table_rows(const onnx::Model& model, const std::string& input) {
  std::optional<int64_t> rows;
  for (const onnx::NodeProto& node : model.graph.nodes) {
    if (node.op_type != "Gather" || node.inputs.size() != 2 || node.inputs[1] != input) continue;
    const onnx::TensorProto* table = initializer_named(model, node.inputs[0]);
    if (table != nullptr && table->dims.size() == 2 && table->dims[0] > 0)
      rows = std::min(rows.value_or(INT64_MAX), table->dims[0]);
  }
  return rows;
}

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

struct Listing {
  std::vector<fs::path> files;
  std::vector<std::string> skipped;
  std::set<fs::path> folders;  // Links may lead to one twice, or in a circle.

  void add_folder(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::path> entries = os::folder_entries(folder, error);
    std::ranges::sort(entries);
    if (error) {
      fail(error == std::errc::no_such_file_or_directory ? ErrorKind::FileNotFound : ErrorKind::Io,
           "cannot open the calibration data {}: {}", folder.string(), error.message());
    }
    if (!folders.insert(os::resolved_path(folder, error)).second) return;
    for (const fs::path& entry : entries) {
      const bool is_hidden = entry.filename().string().starts_with('.');
      if (!is_hidden && fs::is_directory(status_of(entry))) {
        add_folder(entry);
      } else if (!is_hidden && (lower_extension(entry) == ".npy" || lower_extension(entry) == ".npz")) {
        files.push_back(entry);
      } else {
        skipped.push_back(entry.string());
      }
    }
  }

  std::string what_was_skipped() const {
    const size_t named = std::min(skipped.size(), kSkippedFilesNamed);
    return text("skipped {}{}, as hidden or not .npy or .npz",
                join({skipped.begin(), skipped.begin() + static_cast<ptrdiff_t>(named)}, ", "),
                named < skipped.size() ? text(" and {} more", skipped.size() - named) : "");
  }
};

bool is_all_zeros(const Tensor& array) {
  for (int64_t i = 0; i < array.size(); ++i) {
    if (array.real(i) != 0) return false;
  }
  return true;
}

}  // namespace

Samples samples_from_path(const fs::path& path, const Warn& warn) {
  require_no_nul(path);
  Listing listing;
  if (fs::is_regular_file(status_of(path))) {
    listing.files.push_back(path);
  } else {
    listing.add_folder(path);
  }
  if (listing.files.empty()) {
    fail(ErrorKind::InvalidArgument, "the calibration folder {} has no .npy or .npz files{}", path.string(),
         listing.skipped.empty() ? "" : "; " + listing.what_was_skipped());
  }
  if (!listing.skipped.empty()) warn("calibration " + listing.what_was_skipped());
  auto next = [files = listing.files, position = size_t{0}]() mutable -> std::optional<Sample> {
    if (position == files.size()) return {};
    const fs::path& file = files[position++];
    return Sample{file.string(),
                  lower_extension(file) == ".npz" ? read_npz(file) : Feeds{{kUnnamedArray, read_npy(file)}}};
  };
  return {next, std::ssize(listing.files), warn, listing.files};
}

Samples refusing_zeros(Samples samples) {
  struct Seen {
    bool has_only_zeros = true;
    bool is_float_array = false;  // A lone zero is a setting, such as a bound.
  };
  samples.next = [next = samples.next, warn = samples.warn,
                  inputs = std::map<std::string, Seen>()]() mutable {
    std::optional<Sample> sample = next();
    for (const auto& [name, array] : sample ? sample->feeds : Feeds()) {
      if (array.size() > 0)
        inputs[name] = {inputs[name].has_only_zeros && is_all_zeros(array),
                        is_float(array.dtype()) && array.size() > 1};
    }
    if (sample || inputs.empty()) return sample;
    if (std::ranges::all_of(inputs, [](const auto& input) { return input.second.has_only_zeros; }))
      fail(ErrorKind::InvalidArgument,
           "the calibration data is all zeros; it must be like the model's real inputs");
    // It may be a first state, or a mask that hides nothing.
    for (const auto& [name, seen] : inputs) {
      if (seen.has_only_zeros && seen.is_float_array && name != kUnnamedArray && warn)
        warn(text("input '{}' is all zeros in every calibration sample", name));
    }
    return sample;
  };
  return samples;
}

std::vector<onnx::ValueInfo> required_inputs(const onnx::Model& model) {
  std::vector<onnx::ValueInfo> inputs = model.graph.inputs;
  std::erase_if(inputs, [&](const onnx::ValueInfo& info) { return initializer_named(model, info.name); });
  return inputs;
}

Feeds fitted_feeds(const Feeds& arrays, const onnx::Model& model) {
  const std::vector<onnx::ValueInfo> inputs = required_inputs(model);
  std::vector<std::string> names;
  for (const onnx::ValueInfo& info : inputs) names.push_back(text("'{}'", info.name));
  Feeds feeds;
  for (const auto& [key, array] : arrays) {
    const bool unnamed = key == kUnnamedArray && arrays.size() == 1;
    const auto info = unnamed && inputs.size() == 1 ? inputs.begin()
                                                    : std::ranges::find(inputs, key, &onnx::ValueInfo::name);
    if (info == inputs.end() && std::ranges::count(model.graph.inputs, key, &onnx::ValueInfo::name) > 0)
      fail(ErrorKind::InvalidArgument, "input '{}' has a stored default, which is quantized as a constant",
           key);
    if (info == inputs.end()) {
      fail(ErrorKind::InvalidArgument, "{}; the model's inputs are {}",
           unnamed ? "one array without a name is not enough" : text("no input is named '{}'", key),
           join(names, ", "));
    }
    feeds[info->name] = fitted(array, *info);
  }
  for (const onnx::ValueInfo& info : inputs) {
    if (!feeds.contains(info.name))
      fail(ErrorKind::InvalidArgument, "input '{}' ({}) is missing", info.name, to_string(info));
  }
  if (!feeds.empty() && std::ranges::all_of(feeds, [](const auto& feed) { return feed.second.size() == 0; }))
    fail(ErrorKind::InvalidArgument, "the arrays are empty");
  return feeds;
}

Feeds with_generated_inputs(Feeds feeds, const onnx::Model& model, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> noise;
  for (const onnx::ValueInfo& info : required_inputs(model)) {
    if (feeds.contains(info.name)) continue;
    if (!info.shape) fail(ErrorKind::InvalidArgument, "input '{}' has no shape; give it one", info.name);
    Shape shape;
    for (const onnx::Dimension& dimension : *info.shape)
      shape.push_back(dimension.size >= 0 ? dimension.size : shape.empty() ? 1 : kGeneratedLength);
    Tensor& tensor = feeds[info.name] = Tensor(onnx::dtype_of(info.data_type), shape);
    const std::optional<int64_t> rows = table_rows(model, info.name);
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.set_real(i, is_float(tensor.dtype()) ? noise(random) : rows ? double(random() % *rows) : 1);
  }
  return feeds;
}

}  // namespace nybble::quantize
