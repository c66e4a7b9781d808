#include "quantize/static_weights.h"

#include <algorithm>
#include <cmath>

#include "quantize/statistics.h"

namespace nybble::quantize {
namespace {

// Leaves half of int32's range for the sum of products.
constexpr double kLargestBiasLevel = 1 << 30;

std::optional<int> channel_axis(const onnx::NodeProto& node, const Tensor& weights) {
  if (node.op_type == "Conv") return 0;
  if (weights.shape().size() != 2) return {};  // ONNX Runtime has no per-channel form for these.
  return integer_of(node, "transB", 0) != 0 ? 0 : 1;
}

// Empty unless it is a constant that is simply added to each channel.
std::vector<double> plain_bias(const SourceGraph& source, const onnx::NodeProto& node, int64_t channels) {
  const std::optional<Weights> stored = source.weights(input_of(node, 2));
  const bool scaled = real_of(node, "alpha", 1) != 1 || real_of(node, "beta", 1) != 1;
  if (!stored || scaled || stored->shape != Shape{channels}) return {};
  const Tensor bias = stored->load();
  return {bias.data<float>(), bias.data<float>() + channels};
}

Tensor fold_batch_norm(const SourceGraph& source, const onnx::NodeProto& norm, const Tensor& weights,
                       std::vector<double>& bias) {
  const int64_t channels = weights.shape()[0];
  auto load = [&](size_t slot) {
    Tensor values = source.weights(norm.inputs[slot])->load();
    if (values.size() != channels)
      fail(ErrorKind::InvalidModel, "node '{}' needs {} values in each parameter", norm.label(), channels);
    return values;
  };
  const Tensor scale = load(1);
  const Tensor shift = load(2);
  const Tensor mean = load(3);
  const Tensor variance = load(4);
  Tensor folded = weights.clone();
  const int64_t depth = weights.size() / channels;
  bias.resize(channels);
  for (int64_t n = 0; n < channels; ++n) {
    const double factor = scale.real(n) / std::sqrt(variance.real(n) + real_of(norm, "epsilon", 1e-5F));
    bias[n] = (bias[n] - mean.real(n)) * factor + shift.real(n);
    for (float& weight : std::span(folded.mutable_data<float>() + n * depth, depth))
      weight = static_cast<float>(weight * factor);
  }
  return folded;
}

// What rounding the weights takes from an output channel when the input is at its mean.
double mean_loss(const Tensor& weights, const Rounded& rounded, const WeightLayout& layout, int64_t channel,
                 std::span<const float> means) {
  const float scale = rounded.scales.data<float>()[channel];
  double loss = 0;
  for (int64_t input = 0; input < layout.inputs; ++input) {
    const int64_t first = layout.position(channel, input);
    for (int64_t i = first; i < first + layout.taps; ++i)
      loss += (weights.data<float>()[i] - scale * rounded.levels.data<int8_t>()[i]) *
              means[layout.first_input(channel) + input];
  }
  return loss;
}

Tensor times_input_factors(const Tensor& weights, const WeightLayout& layout,
                           std::span<const float> factors) {
  Tensor result = weights.clone();
  auto* next = result.mutable_data<float>();
  for (int64_t row = 0; row < weights.shape()[0]; ++row) {
    const float* first = factors.data() + (layout.outputs_first ? layout.first_input(row) : row);
    for (float factor : std::span(first, layout.outputs_first ? layout.inputs : 1)) {
      for (const float* end = next + (layout.outputs_first ? layout.taps : layout.outputs); next != end;
           ++next)
        *next *= factor;
    }
  }
  return result;
}

}  // namespace

WeightLayout::WeightLayout(const onnx::NodeProto& node, const Shape& shape)
    : outputs_first(node.op_type == "Conv" || integer_of(node, "transB", 0) != 0),
      groups(integer_of(node, "group", 1)),
      outputs(shape[outputs_first ? 0 : 1]),
      inputs(shape[outputs_first ? 1 : 0]),
      taps(element_count(std::span(shape).subspan(2))) {}

Tensor folded_weights(const SourceGraph& source, const onnx::NodeProto& node,
                      const onnx::NodeProto* batch_norm) {
  const Tensor weights = source.weights(node.inputs[1])->load();
  std::vector<double> bias;
  return batch_norm != nullptr ? fold_batch_norm(source, *batch_norm, weights, bias) : weights;
}

StoredOperand store_as_activation(const Tensor& values) {
  Histogram histogram;
  histogram.add(values);
  const Range range = histogram.range(Method::MinMax, 0);
  const double scale = range.scale();
  const int64_t zero_point = range.zero_point();
  Tensor levels(DType::U8, values.shape());
  for (int64_t i = 0; i < values.size(); ++i)
    levels.set_real(i, std::nearbyint(values.real(i) / scale) + static_cast<double>(zero_point));
  return {{levels, Tensor::of_reals(DType::F32, {}, {&scale, 1}),
           Tensor::of_integers(DType::U8, {}, {&zero_point, 1}), histogram.noise_share(range)}};
}

std::optional<StoredProduct> store_product(const SourceGraph& source, const onnx::NodeProto& node,
                                           const onnx::NodeProto* batch_norm, ProductInput input) {
  Tensor weights = source.weights(node.inputs[1])->load();
  const std::optional<int> axis = channel_axis(node, weights);
  std::vector<double> bias = axis ? plain_bias(source, node, weights.shape()[*axis]) : std::vector<double>();
  if (batch_norm != nullptr) weights = fold_batch_norm(source, *batch_norm, weights, bias);
  if (!input.factors.empty()) {
    weights = times_input_factors(weights, WeightLayout(node, weights.shape()), input.factors);
    for (size_t c = 0; c < input.means.size(); ++c) input.means[c] /= input.factors[c];
  }
  // A channel with tiny weights needs a coarser scale than they do, or its bias would overflow.
  std::vector<float> floors;
  for (double value : bias)
    floors.push_back(static_cast<float>(std::abs(value) / input.scale / kLargestBiasLevel));
  if (!is_finite(weights) || !std::ranges::all_of(floors, [](float floor) { return floor < 1e30F; }))
    return {};

  StoredProduct stored{{round_by_channel(weights, axis, floors), axis.value_or(0)}};
  Rounded& rounded = stored.weights.rounded;
  rounded.zero_points = Tensor(DType::I8, rounded.scales.shape());  // ONNX Runtime fuses only with them.
  std::fill_n(rounded.zero_points->mutable_data<int8_t>(), rounded.scales.size(), 0);
  if (bias.empty()) return stored;

  stored.bias =
      StoredOperand{Rounded{Tensor(DType::I32, {std::ssize(bias)}), Tensor(DType::F32, {std::ssize(bias)})}};
  for (int64_t n = 0; n < std::ssize(bias); ++n) {
    if (!input.means.empty())
      bias[n] += mean_loss(weights, rounded, WeightLayout(node, weights.shape()), n, input.means);
    const float scale = input.scale * rounded.scales.data<float>()[n];
    stored.bias->rounded.scales.set_real(n, scale);
    stored.bias->rounded.levels.set_real(n, std::nearbyint(bias[n] / scale));
  }
  return stored;
}

}  // namespace nybble::quantize
