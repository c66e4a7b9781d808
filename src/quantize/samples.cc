#include "quantize/samples.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/npy.h"
#include "quantize/npz.h"

namespace nybble::quantize {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGeneratedLength = 32;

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

}  // namespace

Samples samples_from_path(const fs::path& path) {
  std::error_code error;
  std::vector<fs::path> files;
  if (fs::is_regular_file(path, error)) {
    files.push_back(path);
  } else {
    for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
      const fs::path& file = entry.path();
      const bool hidden = file.filename().string().starts_with('.');
      if (!hidden && (file.extension() == ".npy" || file.extension() == ".npz")) files.push_back(file);
    }
    if (error) {
      fail(error == std::errc::no_such_file_or_directory ? ErrorKind::FileNotFound : ErrorKind::Io,
           "cannot open the calibration data {}: {}", path.string(), error.message());
    }
    if (files.empty())
      fail(ErrorKind::InvalidArgument, "the calibration folder {} has no .npy or .npz files", path.string());
  }
  std::ranges::sort(files);
  auto next = [files, position = size_t{0}]() mutable -> std::optional<Sample> {
    if (position == files.size()) return {};
    const fs::path& file = files[position++];
    return Sample{file.string(),
                  file.extension() == ".npz" ? read_npz(file) : Feeds{{kUnnamedArray, read_npy(file)}}};
  };
  return {next, std::ssize(files)};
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
