#include "runtime/session.h"

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "backends/reference/evaluate.h"
#include "backends/registry.h"
#include "base/fork.h"
#include "device/tensors.h"
#include "ir/guesses.h"
#include "passes/passes.h"
#include "runtime/automatic.h"

namespace nybble {
namespace {

// They share their packed weights, but each has its own graph and arena.
constexpr size_t kMaxVariants = 16;
constexpr size_t kMaxRememberedShapes = 1024;
constexpr int kMaxRetries = 32;  // Each with one guess changed.

bool same_contents(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && (a.size() == 0 || a.data() != nullptr) &&
         std::equal(a.data(), a.data() + a.byte_size(), b.data());
}

// What is declared, or else only the rank that is given.
Shape shape_to_compile_for(const onnx::ValueInfo& info, const Tensor& given) {
  Shape shape(given.shape().size(), -1);
  for (size_t axis = 0; info.shape && axis < shape.size(); ++axis) shape[axis] = (*info.shape)[axis].size;
  return shape;
}

Shape joined_shapes(const Feeds& feeds) {
  Shape joined;
  for (const auto& [name, tensor] : feeds) {
    joined.insert(joined.end(), tensor.shape().begin(), tensor.shape().end());
    joined.push_back(-1);
  }
  return joined;
}

std::string names_of(const std::vector<onnx::ValueInfo>& infos) {
  std::vector<std::string> names;
  for (const onnx::ValueInfo& info : infos) names.push_back(text("'{}'", info.name));
  return names.empty() ? "none" : join(names, ", ");
}

[[noreturn]] void report_missing(const onnx::ValueInfo& input) {
  fail(ErrorKind::InvalidArgument, "input '{}' ({}) is missing", input.name, to_string(input));
}

}  // namespace

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : Session(onnx::read_model(path), options) {}

Session::Session(onnx::Model model, const SessionOptions& options)
    : model_(std::move(model)), options_(options) {
  sort_inputs();
  why_chosen_ =
      load_on_backend(model_, options, [&](std::shared_ptr<Backend> backend) { load(std::move(backend)); });
}

Session::Session(onnx::Model model, std::shared_ptr<Backend> backend, SessionOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  sort_inputs();
  load(std::move(backend));
}

void Session::sort_inputs() {
  std::set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : model_.graph.initializers) initialized.insert(tensor.name);
  for (size_t position = 0; const onnx::ValueInfo& input : model_.graph.inputs) {
    (initialized.contains(input.name) ? optional_inputs_ : inputs_).push_back(input);
    input_positions_.emplace(input.name, position++);
  }
}

void Session::load(std::shared_ptr<Backend> backend) {
  backend_ = std::move(backend);
  device_ = backend_->device();
  if (options_.warn) {
    options_.warn = [warn = options_.warn,
                     said = std::set<std::string>()](const std::string& message) mutable {
      if (said.insert(message).second) warn(message);
    };
  }
  const auto container =
      std::ranges::find_if(inputs_, [](const auto& info) { return info.piece != nullptr; });
  has_container_inputs_ = container != inputs_.end();
  if (options_.admits_containers && has_container_inputs_) {
    read_files(model_.files, [&] { onnx::check_support(model_); });
    std::ranges::for_each(inputs_, onnx::check_input_type);
    why_deferred_ = text("the graph's form depends on the number of tensors in input '{}'", container->name);
    return;
  }
  try {
    variants_.push_back(compile({}));
  } catch (const onnx::NeedsInput& need) {
    why_deferred_ = need.what();
  }
}

Session::~Session() {
  if (is_inherited(*backend_)) abandon(std::pair(std::move(backend_), std::move(variants_)));
}

// What the parent made on the device can be neither used nor freed, so it is left where it is.
void Session::reopen_inherited_device() const {
  if (!is_inherited(*backend_)) return;
  std::shared_ptr<Backend> reopened = reopen_backend(*backend_, options_);
  abandon(std::pair(std::exchange(backend_, std::move(reopened)), std::exchange(variants_, {})));
}

const Device* Session::accelerator() const {
  const std::scoped_lock lock(mutex_);
  reopen_inherited_device();
  return backend_->accelerator();
}

const onnx::ValueInfo& Session::input_named(const std::string& name) const {
  const auto found = input_positions_.find(name);
  if (found == input_positions_.end())
    fail(ErrorKind::InvalidArgument, "the model has no input named '{}'; its inputs are {}", name,
         names_of(inputs_));
  return model_.graph.inputs[found->second];
}

size_t Session::output_position(std::string_view name) const {
  const auto found = std::ranges::find(outputs(), name, &onnx::ValueInfo::name);
  if (found == outputs().end())
    fail(ErrorKind::InvalidArgument, "the model has no output named '{}'; its outputs are {}", name,
         names_of(outputs()));
  return found - outputs().begin();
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
    if (!info.piece && !feeds.contains(info.name)) report_missing(info);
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
    return feeds.contains(entry.first) && same_contents(on_host(feeds.at(entry.first)), entry.second);
  };
  auto is_overlooked = [&](const onnx::ValueInfo& info) {
    return feeds.contains(info.name) && !assumed.shapes.contains(info.name);
  };
  const bool has_only_inputs = feeds.size() == inputs_.size() && !has_container_inputs_;
  return std::ranges::all_of(assumed.shapes, same_shape) && std::ranges::all_of(assumed.values, same_value) &&
         (has_only_inputs || std::ranges::none_of(optional_inputs_, is_overlooked));
}

Session::Variant Session::compile(onnx::ImportOptions assumptions) const {
  if (options_.admits_containers && !assumptions.lengths) assumptions.lengths.emplace();
  assumptions.has_recurrence = backend_->target().has_recurrence;
  std::shared_ptr<const Program> program;
  read_files(model_.files, [&] {
    Graph graph = onnx::import_model(model_, evaluate_node, assumptions);
    try {
      if (!options_.shares_weights)
        graph.set_salt(std::random_device()() + (uint64_t{std::random_device()()} << 32));
      optimize(graph, backend_->target());
      program = std::make_shared<const Program>(std::move(graph), backend_, options_);
    } catch (const Error& error) {
      throw error.within(model_.label);
    }
  });
  return {std::move(assumptions), program};
}

std::shared_ptr<const Program> Session::program_for(const Feeds& feeds, const onnx::Lengths& lengths,
                                                    const GuessNumbers& wrong_guesses) const {
  const std::scoped_lock lock(mutex_);
  reopen_inherited_device();
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return variant.assumptions.wrong_guesses == wrong_guesses &&
           variant.assumptions.lengths.value_or(lengths) == lengths && serves(variant, feeds);
  });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return found->program;
  }
  onnx::ImportOptions assumptions{!wrong_guesses.contains(kNoBroadcastGuess), wrong_guesses};
  if (!lengths.empty()) assumptions.lengths = lengths;
  for (const auto& [name, tensor] : feeds) {
    const bool is_piece = !input_positions_.contains(name);
    assumptions.shapes[name] = shape_to_compile_for(is_piece ? onnx::ValueInfo() : input_named(name), tensor);
  }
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
        if (given.data() == nullptr && !given.buffer() && given.size() > 0)
          fail(ErrorKind::InvalidArgument, "nothing can be prepared from shapes alone, because {}",
               need.what());
        assumptions.values[need.input] = on_host(given).clone();
      }
    } catch (const Error& error) {
      // A container's contents shape the graph, so it is they that do not fit.
      if (!has_container_inputs_ || error.kind() != ErrorKind::InvalidModel) throw;
      fail(ErrorKind::InvalidArgument, "with these inputs, {}", error.what());
    }
  }
}

GuessNumbers Session::recall_wrong_guesses(const Feeds& feeds) const {
  const std::scoped_lock lock(mutex_);
  if (wrong_guesses_.empty()) return {};
  const auto found = wrong_guesses_.find(joined_shapes(feeds));
  return found == wrong_guesses_.end() ? GuessNumbers() : found->second;
}

// Whole shapes are kept, so that other inputs get the more fused program whatever ran before them.
void Session::remember_wrong_guesses(const Feeds& feeds, const GuessNumbers& wrong) const {
  const std::scoped_lock lock(mutex_);
  if (wrong_guesses_.size() == kMaxRememberedShapes) wrong_guesses_.clear();
  wrong_guesses_[joined_shapes(feeds)] = wrong;
}

void Session::check_places(const Feeds& feeds, std::span<const Tensor> destinations) const {
  auto check = [&](const Tensor& tensor, const char* role, const std::string& name) {
    const Device* place = device_of(tensor);
    if (place == nullptr) return;
    if (place->is_inherited())
      fail(ErrorKind::InvalidArgument, "{} '{}' is on {} of the parent process", role, name, describe(place));
    if (place != accelerator()) {
      fail(ErrorKind::InvalidArgument, "{} '{}' is on {}, but the session is on {}", role, name,
           describe(place), describe(accelerator()));
    }
  };
  for (const auto& [name, tensor] : feeds) check(tensor, "input", name);
  for (size_t i = 0; i < destinations.size(); ++i) check(destinations[i], "output", outputs()[i].name);
}

template <class Use>
auto Session::with_program(const Feeds& feeds, const onnx::Lengths& lengths, const Use& use) const {
  auto use_with = [&](const GuessNumbers& wrong) {
    const std::shared_ptr<const Program> program = program_for(feeds, lengths, wrong);
    std::vector<Tensor> inputs;
    for (NodeId id : program->graph().inputs())
      inputs.push_back(feeds.at(program->graph()[id].as<Input>()->name));
    return use(*program, inputs);
  };
  GuessNumbers wrong = recall_wrong_guesses(feeds);
  for (int retries = 0;; ++retries) {
    try {
      return use_with(wrong);
    } catch (const BrokenAssumption& broken) {
      if (retries == kMaxRetries) throw;
      if (wrong.erase(broken.guess) == 0) wrong.insert(broken.guess);
      remember_wrong_guesses(feeds, wrong);
    }
  }
}

void Session::prepare(const std::map<std::string, Shape>& shapes) const {
  if (has_container_inputs_)
    fail(ErrorKind::Unsupported, "nothing can be prepared, because {}", why_deferred_);
  Feeds feeds;
  auto add = [&](const onnx::ValueInfo& info, const Shape& shape) {
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
      fail(ErrorKind::InvalidArgument, "input '{}' is {}, and needs every size given", info.name,
           to_string(info));
    feeds.try_emplace(info.name, onnx::dtype_of(info.data_type), shape, static_cast<const void*>(nullptr),
                      nullptr);
  };
  for (const auto& [name, shape] : shapes) add(input_named(name), shape);
  for (const onnx::ValueInfo& info : inputs_) {
    if (feeds.contains(info.name) || !info.shape) continue;
    Shape declared;
    for (const onnx::Dimension& dimension : *info.shape) declared.push_back(dimension.size);
    add(info, declared);
  }
  check_feeds(feeds);
  with_program(feeds, {},
               [](const Program& program, std::span<const Tensor> inputs) { program.prepare(inputs); });
}

std::vector<Tensor> Session::run(const Feeds& feeds, const RunRequest& request) const {
  check_feeds(feeds);
  return run_checked(feeds, {}, request);
}

std::vector<onnx::Datum> Session::run_data(const std::map<std::string, onnx::Datum>& data,
                                           const RunRequest& request) const {
  Feeds feeds, pieces;
  onnx::Lengths lengths;
  for (const auto& [name, datum] : data) {
    const onnx::ValueInfo& info = input_named(name);
    if (info.piece) {
      onnx::take_apart(info, datum, pieces, lengths);
    } else if (const auto* tensor = std::get_if<Tensor>(&datum)) {
      feeds[name] = *tensor;
    } else {
      fail(ErrorKind::InvalidArgument, "input '{}' must be {}", name, to_string(info));
    }
  }
  check_feeds(feeds);
  for (const onnx::ValueInfo& info : inputs_) {
    if (!info.is_optional && !data.contains(info.name)) report_missing(info);
  }
  for (const auto& [name, piece] : pieces) {
    if (input_positions_.contains(name))
      fail(ErrorKind::Unsupported, "'{}' names both an input and a piece of another", name);
  }
  feeds.merge(pieces);
  // Containers are put together on the host.
  const bool has_containers =
      std::ranges::any_of(outputs(), [](const auto& info) { return info.piece != nullptr; });
  RunRequest changed = request;
  changed.on_device = request.on_device && !has_containers;
  std::vector<onnx::Datum> results = onnx::put_together(outputs(), run_checked(feeds, lengths, changed));
  for (size_t i = 0; request.on_device && has_containers && i < results.size(); ++i) {
    auto* sequence = std::get_if<std::vector<Tensor>>(&results[i]);
    auto* single = std::get_if<Tensor>(&results[i]);
    for (Tensor& tensor :
         sequence != nullptr ? std::span(*sequence) : std::span(single, single != nullptr ? 1 : 0))
      tensor = moved_to(accelerator(), tensor);
  }
  return results;
}

std::vector<Tensor> Session::run_checked(const Feeds& feeds, const onnx::Lengths& lengths,
                                         const RunRequest& request) const {
  check_places(feeds, request.destinations);
  const size_t earlier_launches = request.profile != nullptr ? request.profile->size() : 0;
  return with_program(feeds, lengths, [&](const Program& program, std::span<const Tensor> inputs) {
    if (request.profile != nullptr) request.profile->resize(earlier_launches);
    return program.run(inputs, request);
  });
}

std::string to_string(const onnx::ValueInfo& info) {
  if (info.piece) {
    return text("{}{}{}", info.is_optional ? "optional " : "", info.is_sequence ? "sequence of " : "",
                to_string(*info.piece));
  }
  const auto dtype = dtype_numbered(info.data_type);
  std::string spelling(dtype ? name_of(*dtype) : "unknown");
  if (!info.shape) return spelling;
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *info.shape)
    sizes.push_back(size >= 0 ? std::to_string(size) : name.empty() ? "?" : name);
  return text("{}[{}]", spelling, join(sizes, ","));
}

}  // namespace nybble
