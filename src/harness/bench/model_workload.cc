#include "harness/bench/model_workload.h"

#include <algorithm>
#include <cctype>

#include "base/arithmetic.h"
#include "base/npy.h"
#include "harness/bench/expected.h"
#include "harness/seeded.h"

namespace nybble::bench {
namespace {

constexpr int64_t kAffordableFlops = 10'000'000'000;  // Seconds of the reference's time.

struct Subject {
  onnx::Model model;
  Feeds inputs;
  std::string description;
  std::optional<harness::ShortForm> form;
  bool rotates_weights = false;
};

// Sizes that vary follow a given input with a size of the same name, and are otherwise 1.
Shape shape_for(const onnx::ValueInfo& info, const Session& session,
                const std::map<std::string, Shape>& given, const ModelOptions& options) {
  if (given.contains(info.name)) return given.at(info.name);
  if (!info.shape) {
    fail(ErrorKind::InvalidArgument, "input '{0}' has no declared shape; give --shape {0}=1x3x224x224",
         info.name);
  }
  std::map<std::string, int64_t> named_sizes;
  for (const auto& [name, sizes] : given) {
    const auto& declared = session.input_named(name).shape;
    for (size_t axis = 0; declared && axis < std::min(declared->size(), sizes.size()); ++axis)
      named_sizes[(*declared)[axis].name] = sizes[axis];
  }
  named_sizes.erase("");
  Shape shape;
  bool guessed = false;
  for (const auto& [size, name] : *info.shape) {
    guessed |= size < 0 && !named_sizes.contains(name);
    shape.push_back(size >= 0 ? size : named_sizes.contains(name) ? named_sizes.at(name) : 1);
  }
  if (guessed && options.session.warn) {
    options.session.warn(text("input '{}' is {}, and is timed as {}; --shape sets other sizes", info.name,
                              to_string(info), to_string(shape)));
  }
  return shape;
}

}  // namespace

Feeds complete_inputs(Feeds own, const Session& session, const ModelOptions& options) {
  Feeds feeds = options.given_inputs ? options.given_inputs(session) : Feeds();
  feeds.merge(own);
  std::map<std::string, Shape> given = options.shapes;
  for (const auto& [name, tensor] : feeds) given[name] = tensor.shape();
  uint64_t stream = 0;
  for (const onnx::ValueInfo& info : session.inputs()) {
    const uint64_t seed = harness::derive_seed(options.seed, stream++);
    if (feeds.contains(info.name)) continue;
    const DType dtype = onnx::dtype_of(info.data_type);
    // Wide integers are tokens, masks or indices, for which only 0 and 1 are sure to be valid.
    const bool is_index = !is_float(dtype) && bits_of(dtype) > 16;
    feeds[info.name] =
        harness::seeded_tensor(dtype, shape_for(info, session, given, options),
                               is_index ? harness::Range{0, 1} : harness::default_range(dtype), seed);
  }
  return feeds;
}

namespace {

int64_t weight_bytes(const onnx::Model& model) {
  int64_t bytes = 0;
  for (const onnx::TensorProto& proto : model.graph.initializers) bytes += proto.raw.value_or("").size();
  return bytes;
}

class ModelWorkload : public Workload {
 public:
  ModelWorkload(Subject subject, const ModelOptions& options)
      : subject_(std::move(subject)),
        roundoffs_(harness::roundoffs_for(options.session.precision, options.backend->device())) {
    const Session session(subject_.model, options.backend, options.session);
    subject_.inputs = complete_inputs(subject_.inputs, session, options);
    std::vector<ProfiledLaunch> launches;
    outputs_ = session.run(subject_.inputs, {.profile = &launches});
    for (const ProfiledLaunch& entry : launches) flops_ += entry.launch.work.flops;
    add_copy(session.program());

    const int64_t bytes = bytes_of_a_copy(launches, options.backend->device());
    const int64_t needed = bytes == 0 ? 1 : ceil_div(options.rotation_bytes, bytes);
    if (options.rotation_bytes > 0)
      state_ = needed > kMostCopies ? "partly cold" : subject_.rotates_weights ? "cold" : "cold inputs";
    SessionOptions silent = options.session;
    silent.warn = nullptr;
    silent.shares_weights = false;
    while (std::ssize(copies_) < std::min(needed, kMostCopies)) {
      if (!subject_.rotates_weights) {
        add_copy(session.program());
        continue;
      }
      const Session another(subject_.model, options.backend, silent);
      another.run(subject_.inputs, {.profile = &launches});  // So that no timed run is a copy's first.
      add_copy(another.program());
    }
  }

  std::string description() const override {
    std::string description = subject_.description;
    for (const auto& [name, tensor] : subject_.inputs)
      description += text("; {} is {}{}", name, name_of(tensor.dtype()), to_string(tensor.shape()));
    return description;
  }

  Rotation rotation() const override { return {std::ssize(copies_), state_}; }

  void run(std::vector<ProfiledLaunch>* profile) override {
    const Copy& copy = copies_[runs_++ % copies_.size()];
    copy.program->run(copy.inputs, {outputs_, profile});
  }

  Verdict verify(std::vector<ProfiledLaunch>* profile) override {
    for (Tensor& output : outputs_) std::fill_n(output.mutable_data(), output.byte_size(), kPoison);
    run(profile);
    if (expected_.empty()) expected_ = find_expected();
    return verdict_against(expected_);
  }

 private:
  struct Copy {
    std::shared_ptr<const Program> program;
    std::vector<Tensor> inputs;
  };

  // What a run touches that no other copy shares, or a little less.
  int64_t bytes_of_a_copy(const std::vector<ProfiledLaunch>& launches, const DeviceInfo& device) const {
    int64_t inputs = 0;
    for (const auto& [name, tensor] : subject_.inputs) inputs += tensor.byte_size();
    if (!subject_.rotates_weights) return inputs;
    // A program also has its own intermediates, and on a GPU its own outputs.
    int64_t largest_launch = 0;
    for (const ProfiledLaunch& entry : launches)
      largest_launch = std::max(largest_launch, entry.launch.work.bytes);
    for (const Tensor& output : outputs_)
      largest_launch -= device.kind == DeviceKind::Cpu ? output.byte_size() : 0;
    return std::max(inputs + weight_bytes(subject_.model), largest_launch);
  }

  void add_copy(const std::shared_ptr<const Program>& program) {
    Copy& copy = copies_.emplace_back(program);
    for (const NodeId id : program->graph().inputs())
      copy.inputs.push_back(subject_.inputs.at(program->graph()[id].as<Input>()->name).clone());
  }

  Verdict verdict_against(std::span<const Expected> expected) const {
    return judge(copies_[0].program->graph(), roundoffs_, outputs_, expected);
  }

  std::vector<Expected> find_expected() const {
    if (subject_.form) {
      if (auto samples = expected_samples(*subject_.form, subject_.model, subject_.inputs)) return {*samples};
    }
    if (flops_ > kAffordableFlops) {
      const double share = static_cast<double>(kAffordableFlops) / flops_ / 2;
      const auto rows = expected_rows(subject_.model, subject_.inputs, outputs_, share);
      if (rows && verdict_against(*rows).problem.empty()) return *rows;
    }
    return expected_in_full(subject_.model, subject_.inputs);
  }

  Subject subject_;
  harness::Roundoffs roundoffs_;
  int64_t flops_ = 0;
  std::string state_ = "warm";
  std::vector<Copy> copies_;
  std::vector<Tensor> outputs_;  // Allocated once, so that no launch is charged for fresh pages.
  std::vector<Expected> expected_;
  size_t runs_ = 0;
};

}  // namespace

Benchmark case_benchmark(const harness::CaseDescription& description, const ModelOptions& options) {
  return {description.id, [body = description.body, options] {
            harness::Case built = harness::build_case(body, options.seed);
            Subject subject{onnx::read_model_bytes(std::move(built.model)), std::move(built.inputs), body,
                            harness::parse_short_form(body), true};
            subject.model.label = "the case";
            return std::make_unique<ModelWorkload>(std::move(subject), options);
          }};
}

Benchmark model_benchmark(const std::string& name, const onnx::Model& model, const ModelOptions& options) {
  const std::string description =
      text("a model of {} nodes and {} bytes of weights", model.graph.nodes.size(), weight_bytes(model));
  return {name, [=] { return std::make_unique<ModelWorkload>(Subject{model, {}, description}, options); }};
}

void save_case(const harness::CaseDescription& description, uint64_t seed,
               const std::filesystem::path& folder, std::vector<std::filesystem::path>& kept) {
  const harness::Case built = harness::build_case(description.body, seed);
  const bool is_plain = std::ranges::all_of(description.id, [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_' || character == '-' || character == '.';
  });
  if (!is_plain || description.id.starts_with('.'))
    fail(ErrorKind::InvalidArgument, "to be saved, a case needs a plain name, as in 'NAME: {}'",
         description.body);
  make_folders(folder / description.id);
  std::vector paths = {folder / description.id / "model.onnx"};
  for (const auto& [name, tensor] : built.inputs) paths.push_back(folder / description.id / (name + ".npy"));
  require_separate_files(kept, paths);
  kept.insert(kept.end(), paths.begin(), paths.end());
  write_file(paths[0], built.model);
  for (size_t i = 1; const auto& [name, tensor] : built.inputs) write_npy(paths[i++], tensor);
}

}  // namespace nybble::bench
