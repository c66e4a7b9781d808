// Runs the float model and its quantized forms, and compares them.
#pragma once

#include <memory>
#include <span>

#include "quantize/fidelity.h"
#include "quantize/options.h"
#include "runtime/session.h"

namespace nybble::quantize {

// Where the quantizer runs models.
class Runner {
 public:
  explicit Runner(const Options& options);

  const Options& options() const { return options_; }
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  int threads() const;
  SessionOptions session_options() const;
  // For just these outputs, which may be any of the main graph's tensors.
  std::unique_ptr<Session> open(onnx::Model model, const std::vector<std::string>& outputs) const;

 private:
  const Options& options_;
  std::shared_ptr<Backend> backend_;
};

class Judge {
 public:
  // Keeps references to both. The float model is loaded when it is first needed.
  Judge(const onnx::Model& float_model, const Runner& runner);

  Fidelity measure(const onnx::Model& model, std::span<const Feeds> samples, std::string_view stage);

  // A search tries many models on a few samples, whose float outputs are kept.
  void set_trial_samples(std::span<const Feeds> samples, size_t most);
  Fidelity trial(const onnx::Model& model) const;

  // The noise between two runs of the float model, which is not 0 if it draws random numbers.
  double own_noise(const Feeds& sample);

 private:
  std::vector<Tensor> run_float(const Feeds& sample);

  const onnx::Model& float_model_;
  const Runner& runner_;
  std::vector<onnx::ValueInfo> outputs_;
  std::vector<std::string> names_;
  std::unique_ptr<Session> float_session_;  // While it lives, trials share its packed weights.
  std::vector<std::pair<Feeds, std::vector<Tensor>>> trial_samples_;
};

}  // namespace nybble::quantize
