#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>

namespace nybble::quantize {
namespace {

// How much of the difference between channels moves into the weights.
constexpr double kStrengths[] = {0.25, 0.5, 0.75, 1};
constexpr double kQuietestChannel = 1e-3;  // Of the loudest.
constexpr double kBurst = 2.5;             // A channel's largest value over its usual peak.
constexpr double kHeadroom = 1.2;          // After smoothing, many channels are near the ends of the range.
constexpr double kLeastGain = 1.6;
constexpr double kLeastGainThatCostsAKernel = 3;  // An integer Add or pool that also reads the tensor.
constexpr int64_t kSampledOutputs = 128;

// For some outputs of a product, and each input that they meet: the sum of squares and the largest magnitude
// of the weights between the two.
struct WeightProfile {
  struct Output {
    int64_t first_input;
    std::vector<float> squares, peaks;
  };

  std::vector<Output> outputs;
  double taps = 1;
  double outputs_per_sampled = 1;
};

WeightProfile profile_of(const StaticModel& model, size_t layer) {
  const onnx::NodeProto& node = model.node(layer);
  const Tensor weights = folded_weights(*model.source, node, model.batch_norm(layer));
  const WeightLayout layout(node, weights.shape());
  const int64_t step = layout.groups > 1 ? 1 : std::max<int64_t>(layout.outputs / kSampledOutputs, 1);
  WeightProfile profile{{}, static_cast<double>(layout.taps), static_cast<double>(step)};
  for (int64_t n = 0; n < layout.outputs; n += step) {
    WeightProfile::Output output{layout.first_input(n), std::vector<float>(layout.inputs),
                                 std::vector<float>(layout.inputs)};
    for (int64_t c = 0; c < layout.inputs; ++c) {
      for (float weight : std::span(weights.data<float>() + layout.position(n, c), layout.taps)) {
        output.squares[c] += weight * weight;
        output.peaks[c] = std::max(output.peaks[c], std::abs(weight));
      }
    }
    profile.outputs.push_back(std::move(output));
  }
  return profile;
}

// A channel that is quiet in calibration may wake on other data, and would then be clipped. So each counts as
// at least as loud as the median one, and as the loudest that was seen to wake.
std::vector<float> factors_at(double strength, const ChannelMoments& moments) {
  const std::vector<double> usual = moments.usual_peaks();
  std::vector<double> peaks;
  double floor = kSmallestScale;
  for (const Range& range : moments.extremes()) {
    const double peak = std::max(range.high, -range.low);
    if (peak > kBurst * usual[peaks.size()]) floor = std::max(floor, peak);
    peaks.push_back(peak);
  }
  std::vector<double> sorted = peaks;
  std::ranges::sort(sorted);
  floor = std::max({floor, sorted[sorted.size() / 2], kQuietestChannel * sorted.back()});
  std::vector<float> factors;
  for (double peak : peaks)
    factors.push_back(static_cast<float>(std::pow(std::max(peak / floor, 1.0), strength)));
  return factors;
}

Range range_after(const std::vector<float>& factors, const ChannelMoments& moments) {
  Range range;
  for (size_t c = 0; c < factors.size(); ++c) {
    range = {std::min(range.low, moments.extremes()[c].low / factors[c]),
             std::max(range.high, moments.extremes()[c].high / factors[c])};
  }
  return range;
}

// The power at the product's outputs of rounding both its input and its weights.
double predicted_noise(const WeightProfile& profile, const ChannelMoments& moments,
                       const std::vector<float>& factors) {
  const std::vector<float> powers = moments.mean_squares();
  const double rounding = std::pow(range_after(factors, moments).scale(), 2) / 12;
  double noise = 0;
  for (const auto& [first_input, squares, peaks] : profile.outputs) {
    double peak = 0;
    double input_power = 0;
    for (size_t i = 0; i < squares.size(); ++i) {
      const double factor = factors[first_input + i];
      const double power = powers[first_input + i];
      noise += squares[i] * std::min(rounding * factor * factor, power);
      peak = std::max(peak, peaks[i] * factor);
      input_power += power / (factor * factor);
    }
    noise += std::pow(peak / 127, 2) / 12 * input_power * profile.taps;
  }
  return noise * profile.outputs_per_sampled;
}

// Nothing unless it cuts the noise by `least_gain`. Each reader counts alike, however large its outputs are.
std::vector<float> best_factors(const std::vector<WeightProfile>& readers, const ChannelMoments& moments,
                                double least_gain) {
  std::vector<double> plain;
  for (const WeightProfile& reader : readers)
    plain.push_back(predicted_noise(reader, moments, factors_at(0, moments)));
  std::vector<float> best;
  double least = static_cast<double>(readers.size()) / least_gain;
  for (double strength : kStrengths) {
    const std::vector<float> factors = factors_at(strength, moments);
    double noise = 0;
    for (size_t i = 0; i < readers.size(); ++i)
      noise += predicted_noise(readers[i], moments, factors) / plain[i];
    if (!(noise < least)) continue;
    least = noise;
    best = factors;
  }
  return best;
}

Activation smoothed_by(const std::vector<float>& factors, const ChannelMoments& moments, int trailing_axes) {
  Shape shape(trailing_axes + 1, 1);
  shape[0] = std::ssize(factors);
  Smoothing smoothing{factors, Tensor(DType::F32, shape), Tensor(DType::F32, shape)};
  const std::vector<float> powers = moments.mean_squares();
  double power = 0;
  for (int64_t c = 0; c < shape[0]; ++c) {
    smoothing.forth.mutable_data<float>()[c] = 1 / factors[c];
    smoothing.back.mutable_data<float>()[c] = factors[c];
    power += powers[c] / (factors[c] * factors[c]) / static_cast<double>(shape[0]);
  }
  const Range seen = range_after(factors, moments);
  const Range range{seen.low * kHeadroom, seen.high * kHeadroom};
  Activation activation{.noise_share = std::pow(range.scale(), 2) / 12 / power, .smoothing = smoothing};
  activation.set_range(range);
  return activation;
}

}  // namespace

std::optional<Channels> channels_of(const StaticModel& model, size_t layer) {
  const onnx::NodeProto& node = model.node(layer);
  if (!model.has_weights(layer) || integer_of(node, "transA", 0) != 0) return {};
  if (node.op_type == "Conv") return Channels{node.inputs[0], 1};
  if (model.types->at(node.inputs[1]).rank() != 2) return {};
  return Channels{node.inputs[0], -1};
}

std::map<std::string, Activation> choose_smoothings(const StaticModel& model, const std::vector<bool>& chosen,
                                                    const std::map<Channels, ChannelMoments>& moments) {
  std::multimap<std::string, size_t> readers;
  Names lenders;  // Other tensors need their scales as they are.
  for (size_t i = 0; i < model.size(); ++i) {
    std::vector<std::string> names = model.inputs(i);
    for (const std::string& name : names) {
      if (chosen[i]) readers.emplace(name, i);
    }
    names.push_back(model.output(i));
    for (const std::string& name : names) {
      if (model.owner(name) != name) lenders.insert(model.owner(name));
    }
  }
  std::map<std::string, Activation> smoothings;
  for (const auto& [channels, seen] : moments) {
    const auto& [name, axis] = channels;
    bool is_possible = !lenders.contains(name) && !seen.mean_squares().empty();
    double least_gain = kLeastGain;
    std::vector<WeightProfile> profiles;
    for (auto [next, end] = readers.equal_range(name); is_possible && next != end; ++next) {
      if (channels_of(model, next->second) == channels) {
        profiles.push_back(profile_of(model, next->second));
      } else {
        is_possible = !is_gemm(model.node(next->second));
        least_gain = kLeastGainThatCostsAKernel;
      }
    }
    if (!is_possible || profiles.empty()) continue;
    if (const std::vector<float> factors = best_factors(profiles, seen, least_gain); !factors.empty())
      smoothings[name] = smoothed_by(factors, seen, axis < 0 ? 0 : model.types->at(name).rank() - 2);
  }
  return smoothings;
}

}  // namespace nybble::quantize
