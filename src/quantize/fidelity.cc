#include "quantize/fidelity.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "quantize/statistics.h"
#include "quantize/waveform.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kShortestSound = 4096;
constexpr float kNegligibleLogit = -20;  // Below the largest.

bool name_has(const onnx::ValueInfo& info, std::string_view word) {
  return !std::ranges::search(info.name, word, {}, [](unsigned char letter) {
            return std::tolower(letter);
          }).empty();
}

// One long channel, whose length the file leaves open.
bool is_sound(const onnx::ValueInfo& info, const Shape& shape) {
  if (shape.empty() || shape.back() < kShortestSound) return false;
  if (info.shape && !info.shape->empty() && info.shape->back().size >= 0) return false;
  return shape.size() < 3 || element_count(shape) == shape[0] * shape.back();
}

Tensor as_float32(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return tensor;
  Tensor reals(DType::F32, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i)
    reals.mutable_data<float>()[i] = static_cast<float>(tensor.real(i));
  return reals;
}

double log_sum_exp(std::span<const float> logits, float largest) {
  double sum = 0;
  for (float logit : logits) {
    if (logit - largest > kNegligibleLogit) sum += std::exp(logit - largest);
  }
  return largest + std::log(sum);
}

}  // namespace

std::vector<onnx::ValueInfo> judged_outputs(const onnx::Model& model) {
  std::vector<onnx::ValueInfo> outputs = model.graph.outputs;
  std::erase_if(outputs, [](const onnx::ValueInfo& info) {
    return (info.name.starts_with("present") || info.name.starts_with("past") || name_has(info, "cache") ||
            name_has(info, "key_values")) &&
           !name_has(info, "logits");
  });
  return outputs.empty() ? model.graph.outputs : outputs;
}

double Comparison::Powers::share() const {
  return noise == 0 ? 0 : std::isnan(noise) ? HUGE_VAL : noise / signal;
}

Comparison::Comparison(const std::vector<onnx::ValueInfo>& outputs) {
  for (const onnx::ValueInfo& info : outputs) outputs_.push_back({info});
}

void Comparison::add(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].add(actual[i], expected[i]);
}

void Comparison::Output::add(const Tensor& actual, const Tensor& expected) {
  is_real = is_float(expected.dtype());
  const Tensor actual_reals = as_float32(actual);
  const Tensor expected_reals = as_float32(expected);
  const std::span got(actual_reals.data<float>(), actual.size());
  const std::span wanted(expected_reals.data<float>(), expected.size());
  const bool fits = actual.shape() == expected.shape();
  Powers sample;
  double differing = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double value = wanted[i];
    if (!std::isfinite(value)) continue;
    const double error = fits ? got[i] - value : value;
    sample = {sample.signal + value * value, sample.noise + error * error};
    differing += static_cast<double>(error != 0);
  }
  plain = {plain.signal + sample.signal, plain.noise + sample.noise};

  const size_t classes = expected.shape().empty() ? 1 : expected.shape().back();
  if (is_real && fits && classes > 1 && name_has(info, "logits")) {
    for (size_t start = 0; start < wanted.size(); start += classes)
      add_logits(got.subspan(start, classes), wanted.subspan(start, classes));
    return;
  }
  if (is_real && is_sound(info, expected.shape())) {
    sample = {1, waveform_noise(got, wanted)};
  } else if (!fits) {
    return;  // One more detection shifts all the others, and says little.
  } else if (!is_real) {
    sample = {2 * static_cast<double>(wanted.size()), differing};  // Labels are right or wrong.
  }
  noticed = {noticed.signal + sample.signal, noticed.noise + sample.noise};
}

void Comparison::Output::add_logits(std::span<const float> actual, std::span<const float> expected) {
  const auto top = std::ranges::max_element(expected);
  const auto actual_top = std::ranges::max_element(actual);
  if (!std::isfinite(*top)) return;
  const double total = log_sum_exp(expected, *top);
  const double shift = log_sum_exp(actual, *actual_top) - total;
  double count = 0, sum = 0, error_sum = 0;
  Powers row;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double value = expected[i];
    if (!(value > *top - 1e4)) continue;  // A class that is masked out.
    const double error = actual[i] - value;
    count += 1;
    sum += value;
    error_sum += error;
    row = {row.signal + value * value, row.noise + error * error};
    if (value - *top > kNegligibleLogit)
      divergence += std::exp(static_cast<float>(value - total)) * (shift - error);
  }
  if (count > 1) {
    noticed.signal += row.signal - sum * sum / count;
    noticed.noise += std::abs(row.noise - error_sum * error_sum / count);
  }
  ++rows;
  agreeing_rows += static_cast<int64_t>(top - expected.begin() == actual_top - actual.begin());
}

// Labels and counts are judged only if there is nothing else.
Fidelity Comparison::result() const {
  const bool has_reals = std::ranges::any_of(outputs_, &Output::is_real);
  Fidelity fidelity{.snr_db = HUGE_VAL};
  for (const Output& output : outputs_) {
    if (output.is_real != has_reals) continue;
    const double snr_db = decibels_of_noise_share(output.plain.share());
    if (fidelity.output.empty() || snr_db < fidelity.snr_db) {
      fidelity.output = output.info.name;
      fidelity.snr_db = snr_db;
    }
    fidelity.noise = std::max(fidelity.noise, output.noticed.share());
    if (output.rows == 0) continue;
    const auto rows = static_cast<double>(output.rows);
    const double divergence =
        std::isnan(output.divergence) ? HUGE_VAL : std::max(output.divergence / rows, 0.0);
    if (divergence <= fidelity.kl_divergence.value_or(-1)) continue;
    fidelity.logits = output.info.name;
    fidelity.kl_divergence = divergence;
    fidelity.top_agreement = static_cast<double>(output.agreeing_rows) / rows;
  }
  return fidelity;
}

}  // namespace nybble::quantize
