#include "cli/shared_options.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "backends/registry.h"
#include "base/npy.h"
#include "cli/terminal.h"

namespace nybble::cli {
namespace {

// Both a name and a path may hold '=', so the model's names decide where one ends.
std::pair<std::string, std::string> name_and_path(const std::string& argument, const onnx::Model& model) {
  size_t equals = argument.find('=');
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    if (argument.starts_with(input.name + "=")) equals = std::max(equals, input.name.size());
  }
  if (equals == std::string::npos) throw UsageError(text("--input takes NAME=FILE.npy, not '{}'", argument));
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

}  // namespace

void SessionArguments::declare(std::vector<Option>& options) {
  std::vector<std::string> backends = backend_names();
  backends.insert(backends.begin(), "auto");
  options.insert(
      options.end(),
      {
          {"--backend", "auto (the default) takes a real GPU if there is one, else the CPU",
           &options_.backend, false, backends},
          {"--device", "The backend's device, as `nybble devices` numbers them", &options_.device},
          {"--threads", "CPU threads; 0 (the default) for all that are allowed", &options_.threads},
          {"--strict", "Fail if a node that computes on tensor data would leave the backend",
           &options_.strict},
          {"--precision",
           "fast allows 16-bit floats, and int8 activations against int4 weights",
           &precision_,
           false,
           {"exact", "fast"}},
          {"--variant",
           "Force a kernel set that `nybble devices` lists; on vulkan, +texture keeps int4 weights in images",
           &options_.variant},
      });
}

SessionOptions SessionArguments::options() const {
  if (options_.threads < 0 || options_.device.value_or(0) < 0)
    throw UsageError("--threads and --device must not be negative");
  SessionOptions options = options_;
  options.precision = precision_ == "fast" ? Precision::Fast : Precision::Exact;
  options.warn = [](const std::string& message) { print_note("warning: " + message); };
  return options;
}

Option shape_option(std::vector<std::string>& target) {
  return {"--shape", "Fix an input's sizes: NAME=1x3x224x224", &target};
}
Option input_option(std::vector<std::string>& target) {
  return {"--input", "An input array: NAME=FILE.npy", &target};
}

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.rfind('=');
    const std::string complaint = text("--shape takes NAME=1x3x224x224, not '{}'", argument);
    if (equals == std::string::npos) throw UsageError(complaint);
    Shape& shape = shapes[argument.substr(0, equals)] = {};
    for (const auto digits : std::views::split(std::string_view(argument).substr(equals + 1), 'x')) {
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), shape.emplace_back());
      if (error != std::errc() || end != digits.end() || shape.back() < 0) throw UsageError(complaint);
    }
  }
  return shapes;
}

void apply_shapes(const std::map<std::string, Shape>& shapes, onnx::Model& model) {
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(model.graph.inputs, name, &onnx::ValueInfo::name);
    if (input == model.graph.inputs.end())
      fail(ErrorKind::InvalidArgument, "--shape: the model has no input named '{}'", name);
    if (!input->admits(shape))
      fail(ErrorKind::InvalidArgument, "--shape: input '{}' is {}, and cannot be {}", name, to_string(*input),
           to_string(shape));
    input->shape.emplace();
    for (int64_t size : shape) input->shape->push_back({size});
  }
}

std::vector<std::filesystem::path> files_read(const onnx::Model& model,
                                              const std::vector<std::string>& inputs) {
  std::vector<std::filesystem::path> paths;
  for (const auto& file : model.files) paths.push_back(file->path());
  for (const std::string& argument : inputs) paths.emplace_back(name_and_path(argument, model).second);
  return paths;
}

Feeds read_feeds(const std::vector<std::string>& arguments, const Session& session) {
  Feeds feeds;
  for (const std::string& argument : arguments) {
    const auto [name, path] = name_and_path(argument, session.model());
    if (feeds.contains(name)) throw UsageError(text("--input gives '{}' twice", name));
    const DType wanted = onnx::dtype_of(session.input_named(name).data_type);
    const Tensor saved = read_npy(path);
    try {
      feeds[name] = convert_saved_array(saved, wanted);
    } catch (const Error& error) {
      throw error.within(text("input '{}' from {}", name, path));
    }
    if (saved.dtype() != wanted)
      print_note(text("converted input '{}' from {} to {}", name, name_of(saved.dtype()), name_of(wanted)));
  }
  return feeds;
}

}  // namespace nybble::cli
