// How near a quantized model's outputs are to the float model's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/model.h"

namespace nybble::quantize {

struct Fidelity {
  std::string output;  // The one with the worst SNR.
  double snr_db = 0;
  // Of the output that holds logits, if one does: the mean over its rows of the KL divergence from the float
  // model's distribution, and the share of them with the same top class.
  std::string logits;
  std::optional<double> kl_divergence, top_agreement;
  // What searches and the check for ruin go by: the worst output's noise over its signal, without what a user
  // would not notice. That is a shift of a whole row of logits, and the phase and pace of a sound.
  double noise = 0;
};

// The outputs that are worth judging: not the caches that a decoder hands to its next step.
std::vector<onnx::ValueInfo> judged_outputs(const onnx::Model& model);

// Sums up over samples.
class Comparison {
 public:
  explicit Comparison(const std::vector<onnx::ValueInfo>& outputs);

  void add(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);
  Fidelity result() const;

 private:
  struct Powers {
    double signal = 0;
    double noise = 0;

    double share() const;
  };

  struct Output {
    onnx::ValueInfo info;
    bool is_real = false;
    Powers plain, noticed;
    int64_t rows = 0, agreeing_rows = 0;
    double divergence = 0;

    void add(const Tensor& actual, const Tensor& expected);
    void add_logits(std::span<const float> actual, std::span<const float> expected);
  };

  std::vector<Output> outputs_;
};

}  // namespace nybble::quantize
