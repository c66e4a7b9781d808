#include "quantize/judge.h"

#include <algorithm>

#include "backends/registry.h"
#include "base/cpu_info.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kMostTrialBytes = 32 << 20;

}  // namespace

Runner::Runner(const Options& options)
    : options_(options), backend_(make_backend(options.session.backend, options.session)) {}

int Runner::threads() const {
  const int chosen = std::max(backend_->device().threads, options_.session.threads);
  return chosen > 0 ? chosen : usable_cores();
}

// Each of a search's many sessions would warn of the same fallbacks.
SessionOptions Runner::session_options() const {
  SessionOptions quiet = options_.session;
  quiet.warn = nullptr;
  return quiet;
}

std::unique_ptr<Session> Runner::open(onnx::Model model, const std::vector<std::string>& outputs) const {
  model.graph.outputs.clear();
  for (const std::string& name : outputs) model.graph.outputs.push_back({name});
  return std::make_unique<Session>(std::move(model), backend_, session_options());
}

Judge::Judge(const onnx::Model& float_model, const Runner& runner)
    : float_model_(float_model), runner_(runner), outputs_(judged_outputs(float_model)) {
  for (const onnx::ValueInfo& output : outputs_) names_.push_back(output.name);
}

std::vector<Tensor> Judge::run_float(const Feeds& sample) {
  if (!float_session_) float_session_ = runner_.open(float_model_, names_);
  return float_session_->run(sample);
}

Fidelity Judge::measure(const onnx::Model& model, std::span<const Feeds> samples, std::string_view stage) {
  std::unique_ptr<Session> session;
  Comparison comparison(outputs_);
  for (int64_t done = 0; const Feeds& sample : samples) {
    const std::vector<Tensor> expected = run_float(sample);
    if (!session) session = runner_.open(model, names_);
    comparison.add(session->run(sample), expected);
    runner_.options().progress(stage, ++done, std::ssize(samples));
  }
  return comparison.result();
}

void Judge::set_trial_samples(std::span<const Feeds> samples, size_t most) {
  trial_samples_.clear();
  int64_t bytes = 0;
  for (size_t i = 0; i < std::min(most, samples.size()) && bytes < kMostTrialBytes; ++i) {
    trial_samples_.emplace_back(samples[i], run_float(samples[i]));
    for (const Tensor& output : trial_samples_.back().second) bytes += output.byte_size();
  }
}

Fidelity Judge::trial(const onnx::Model& model) const {
  const std::unique_ptr<Session> session = runner_.open(model, names_);
  Comparison comparison(outputs_);
  for (const auto& [feeds, expected] : trial_samples_) comparison.add(session->run(feeds), expected);
  return comparison.result();
}

double Judge::own_noise(const Feeds& sample) {
  auto draws = [](const onnx::NodeProto& node) {
    return node.op_type.starts_with("Random") || node.op_type == "Bernoulli" || node.op_type == "Multinomial";
  };
  if (!any_node(float_model_.graph.nodes, draws)) return 0;
  Comparison comparison(outputs_);
  comparison.add(run_float(sample), run_float(sample));
  return comparison.result().noise;
}

}  // namespace nybble::quantize
