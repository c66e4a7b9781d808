#include "runtime/session.h"

#include <algorithm>
#include <set>

#include "backends/reference/evaluate.h"
#include "backends/registry.h"
#include "passes/passes.h"

namespace nybble {
namespace {

// Each variant holds its own packed weights.
constexpr size_t kMaxVariants = 4;

bool same_contents(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::equal(a.data(), a.data() + a.byte_size(), b.data());
}

// What is declared, or else only the rank that is given.
Shape shape_to_compile_for(const onnx::ValueInfo& info, const Tensor& given) {
  Shape shape(given.shape().size(), -1);
  for (size_t axis = 0; info.shape && axis < shape.size(); ++axis) shape[axis] = (*info.shape)[axis].size;
  return shape;
}

std::string names_of(const std::vector<onnx::ValueInfo>& infos) {
  std::vector<std::string> names;
  for (const onnx::ValueInfo& info : infos) names.push_back(text("'{}'", info.name));
  return names.empty() ? "none" : join(names, ", ");
}

}  // namespace

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : Session(onnx::read_model(path), options) {}

Session::Session(onnx::Model model, const SessionOptions& options)
    : Session(std::move(model), make_backend(options.backend, options), options) {}

Session::Session(onnx::Model model, std::shared_ptr<Backend> backend, SessionOptions options)
    : model_(std::move(model)), backend_(std::move(backend)), options_(std::move(options)) {
  std::set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : model_.graph.initializers) initialized.insert(tensor.name);
  for (const onnx::ValueInfo& input : model_.graph.inputs)
    (initialized.contains(input.name) ? optional_inputs_ : inputs_).push_back(input);
  if (options_.warn) {
    options_.warn = [warn = options_.warn,
                     said = std::set<std::string>()](const std::string& message) mutable {
      if (said.insert(message).second) warn(message);
    };
  }
  try {
    variants_.push_back(compile({}));
  } catch (const onnx::NeedsInput& need) {
    why_deferred_ = need.what();
  }
}

const onnx::ValueInfo& Session::input_named(const std::string& name) const {
  const auto found = std::ranges::find(model_.graph.inputs, name, &onnx::ValueInfo::name);
  if (found == model_.graph.inputs.end())
    fail(ErrorKind::InvalidArgument, "the model has no input named '{}'; its inputs are {}", name,
         names_of(inputs_));
  return *found;
}

std::shared_ptr<const Program> Session::program() const {
  const std::scoped_lock lock(mutex_);
  if (variants_.empty())
    fail(ErrorKind::InvalidArgument, "nodes are placed at the first run, because {}", why_deferred_);
  return variants_.front().program;
}

void Session::check_feeds(const Feeds& feeds) const {
  for (const auto& [name, tensor] : feeds) {
    const onnx::ValueInfo& info = input_named(name);
    if (dtype_numbered(info.data_type) != tensor.dtype() || !info.admits(tensor.shape())) {
      fail(ErrorKind::InvalidArgument, "input '{}' must be {}, but is {}{}", name, to_string(info),
           name_of(tensor.dtype()), to_string(tensor.shape()));
    }
  }
  for (const onnx::ValueInfo& info : inputs_) {
    if (!feeds.contains(info.name))
      fail(ErrorKind::InvalidArgument, "input '{}' ({}) is missing", info.name, to_string(info));
  }
}

bool Session::serves(const Variant& variant, const Feeds& feeds) const {
  const onnx::ImportOptions& assumed = variant.assumptions;
  auto same_shape = [&](const auto& entry) {
    auto admits = [](int64_t assumed_size, int64_t size) { return assumed_size < 0 || assumed_size == size; };
    return feeds.contains(entry.first) &&
           std::ranges::equal(entry.second, feeds.at(entry.first).shape(), admits);
  };
  auto same_value = [&](const auto& entry) {
    return feeds.contains(entry.first) && same_contents(feeds.at(entry.first), entry.second);
  };
  auto is_overlooked = [&](const onnx::ValueInfo& info) {
    return feeds.contains(info.name) && !assumed.shapes.contains(info.name);
  };
  return std::ranges::all_of(assumed.shapes, same_shape) && std::ranges::all_of(assumed.values, same_value) &&
         (feeds.size() == inputs_.size() || std::ranges::none_of(optional_inputs_, is_overlooked));
}

Session::Variant Session::compile(onnx::ImportOptions assumptions) const {
  for (const auto& file : model_.files) file->require_unchanged();
  Graph graph = onnx::import_model(model_, evaluate_node, assumptions);
  try {
    optimize(graph);
    return {std::move(assumptions), std::make_shared<const Program>(std::move(graph), backend_, options_)};
  } catch (const Error& error) {
    throw error.within(model_.label);
  }
}

std::shared_ptr<const Program> Session::program_for(const Feeds& feeds, bool assume_no_broadcast) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return variant.assumptions.assume_no_broadcast == assume_no_broadcast && serves(variant, feeds);
  });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return found->program;
  }
  onnx::ImportOptions assumptions{assume_no_broadcast};
  for (const auto& [name, tensor] : feeds)
    assumptions.shapes[name] = shape_to_compile_for(input_named(name), tensor);
  while (true) {
    try {
      variants_.push_front(compile(assumptions));
      if (variants_.size() > kMaxVariants) variants_.pop_back();
      return variants_.front().program;
    } catch (const onnx::NeedsInput& need) {
      const Tensor& given = feeds.at(need.input);
      if (need.part == onnx::NeedsInput::Part::Size) {
        assumptions.shapes[need.input][need.axis] = given.shape()[need.axis];
      } else {
        assumptions.values[need.input] = given.clone();
      }
    }
  }
}

std::vector<Tensor> Session::run(const Feeds& feeds, std::vector<ProfiledLaunch>* profile) const {
  check_feeds(feeds);
  auto run_with = [&](bool assume_no_broadcast) {
    const std::shared_ptr<const Program> program = program_for(feeds, assume_no_broadcast);
    std::vector<Tensor> inputs;
    for (NodeId id : program->graph().inputs())
      inputs.push_back(feeds.at(program->graph()[id].as<Input>()->name));
    return program->run(inputs, {}, profile);
  };
  try {
    return run_with(true);
  } catch (const BrokenAssumption&) {
    return run_with(false);
  }
}

std::string to_string(const onnx::ValueInfo& info) {
  const auto dtype = dtype_numbered(info.data_type);
  std::string spelling(dtype ? name_of(*dtype) : "unknown");
  if (!info.shape) return spelling;
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *info.shape)
    sizes.push_back(size >= 0 ? std::to_string(size) : name.empty() ? "?" : name);
  return text("{}[{}]", spelling, join(sizes, ","));
}

}  // namespace nybble
