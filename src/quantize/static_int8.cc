// static_int8: calibrates and rounds everything, then takes back what does most harm.
#include <algorithm>

#include "base/digest.h"
#include "quantize/recipe.h"
#include "quantize/smoothing.h"
#include "quantize/sparing.h"
#include "quantize/upgrade.h"

namespace nybble::quantize {
namespace {

constexpr double kMultiplyAddsPerTrial = 2e10;

bool needs_types(const onnx::NodeProto& node) { return is_coverable(node) || upgrade_needs_type(node); }

bool is_dilated_average(const onnx::NodeProto& node) {
  const onnx::Attribute* dilations = node.attribute("dilations");
  return node.op_type == "AveragePool" && dilations != nullptr &&
         std::ranges::any_of(dilations->integers, [](int64_t dilation) { return dilation != 1; });
}

class StaticInt8 : public Recipe {
 public:
  StaticInt8(const SourceGraph& source, const Feeds& example, const Runner& runner)
      : source_(source),
        types_(source.types(needs_types, example)),
        runner_(runner),
        options_(runner.options()),
        model_{&source, &types_, find_static_layers(source, types_)} {
    layers = model_.found.layers;
    model_.stored.resize(layers.size());
    model_.stored_smoothed.resize(layers.size());
    for (size_t i = 0; i < layers.size(); ++i) {
      for (const std::string& name : activations_of(i)) model_.activations[model_.owner(name)];
      const std::optional<Channels> channels = channels_of(model_, i);
      if (channels && (options_.searches() || layers[i].op_type != "MatMul"))
        moments_.try_emplace(*channels, channels->second);
    }
  }

  const onnx::NodeProto& node(size_t /*layer*/, size_t position) const override {
    return source_.nodes()[position];
  }

  void observe(const Feeds& sample) override {
    if (!observer_) {
      std::set<std::string> names;
      for (const onnx::ValueInfo& output : source_.model().graph.outputs) names.insert(output.name);
      for (const auto& [name, activation] : model_.activations) names.insert(name);
      for (const auto& [channels, moments] : moments_) names.insert(channels.first);
      observer_ = runner_.open(source_.model(), {names.begin(), names.end()});
    }
    const std::vector<Tensor> outputs = observer_->run(sample);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = observer_->outputs()[i].name;
      if (const auto found = model_.activations.find(name); found != model_.activations.end()) {
        found->second.histogram.add(outputs[i]);
        found->second.elements += outputs[i].size();
      }
      for (const int axis : {-1, 1})
        if (moments_.contains({name, axis})) moments_.at({name, axis}).add(outputs[i]);
    }
    ++observed_;
  }

  void prepare(std::span<const Feeds> /*samples*/) override {
    observer_.reset();
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].kept_because.empty()) layers[i].kept_because = prepare_layer(i);
      options_.progress("Rounding", static_cast<int64_t>(i) + 1, std::ssize(layers));
    }
  }

  // Each remedy costs more speed than the one before, and is tried only if that fell short.
  void refine(Judge& judge, std::span<const Feeds> samples) override {
    if (!options_.searches() || !(int8_share() > 0)) return;
    const double affordable = kMultiplyAddsPerTrial * static_cast<double>(observed_) / multiply_adds();
    judge.set_trial_samples(samples, static_cast<size_t>(std::clamp(affordable, 2.0, 8.0)));
    const double own_noise = judge.own_noise(samples[0]);
    auto measure = [&] { return judge.trial(apply(unkept())).noise; };
    double noise = measure();
    auto is_good = [&] { return noise <= kNoiseGoal + 2 * own_noise; };
    if (is_good()) return;

    spared_ = needless_roundings(model_);
    noise = measure();
    if (!is_good()) {
      StaticModel unsmoothed = model_;
      const double smoothed_noise = smooth() ? measure() : HUGE_VAL;
      // In a ruined model the other faults hide the gain.
      if (smoothed_noise < noise * (noise > kPoorNoise ? 1.5 : 1)) {
        noise = smoothed_noise;
      } else {
        model_ = std::move(unsmoothed);
      }
    }
    for (int round = 0; round < 2 && !is_good(); ++round) {
      spare_culprits(model_, judge, options_, noise, own_noise, layers, spared_);
      noise = measure();
      if (noise < kPoorNoise + 2 * own_noise) break;
    }
    describe_spared_layers();
  }

  onnx::Model apply(const std::vector<bool>& chosen) const override {
    return write_static(model_, model_.plan(chosen, spared_));
  }

  std::optional<double> int8_share() const override {
    if (multiply_adds() == 0) return {};
    return model_.int8_share(model_.plan(unkept(), spared_));
  }

 private:
  double multiply_adds() const {
    double sum = 0;
    for (size_t i = 0; i < layers.size(); ++i) sum += model_.multiply_adds(i);
    return sum;
  }

  std::vector<std::string> activations_of(size_t layer) const {
    std::vector<std::string> names = model_.inputs(layer);
    names.push_back(model_.output(layer));
    return names;
  }

  // Returns why the layer must stay in float, if it must.
  std::string prepare_layer(size_t layer) {
    if (is_dilated_average(model_.node(layer)))
      return "ONNX Runtime cannot load a quantized AveragePool with dilations";
    for (const std::string& name : activations_of(layer)) {
      if (!settle(model_.owner(name)))
        return text("'{}' is huge or not finite on the calibration data", name);
    }
    if (!store_constants(layer)) return "its weights are not finite";
    estimate_snr(layer, model_.stored[layer], [&](const std::string& name) {
      return name != model_.output(layer) || !model_.may_output_float(layer) || !source_.is_output(name);
    });
    return "";
  }

  template <class IsRounded>
  void estimate_snr(size_t layer, const StoredOperands& constants, IsRounded is_rounded) {
    double noise_share = 0;
    for (const std::string& name : activations_of(layer))
      noise_share += is_rounded(name) ? model_.activation(name).noise_share : 0;
    for (const auto& [slot, operand] : constants) noise_share += operand.rounded.noise_share;
    layers[layer].snr_db = decibels_of_noise_share(noise_share);
  }

  bool settle(const std::string& name) {
    Activation& tensor = model_.activations.at(name);
    if (tensor.scale || !tensor.histogram.can_be_quantized()) return tensor.scale.has_value();
    // An output's extremes are often the answer.
    const Range range = tensor.histogram.range(source_.is_output(name) ? Method::MinMax : options_.method,
                                               options_.percentile_or_default());
    tensor.set_range(range);
    tensor.noise_share = tensor.histogram.noise_share(range);
    return true;
  }

  bool store_weights(size_t layer, StoredOperands& stored) {
    const onnx::NodeProto& node = model_.node(layer);
    const Activation& input = model_.activation(node.inputs[0]);
    ProductInput known{static_cast<float>(input.scale->real(0))};
    if (const auto channels = channels_of(model_, layer); channels && node.op_type != "MatMul")
      known.means = moments_.at(*channels).means();
    if (input.smoothing) known.factors = input.smoothing->factors;
    const auto product = store_product(source_, node, model_.batch_norm(layer), known);
    if (!product) return false;
    stored[1] = shared(product->weights);
    if (product->bias) stored[2] = *product->bias;
    return true;
  }

  bool store_constants(size_t layer) {
    if (model_.has_weights(layer)) return store_weights(layer, model_.stored[layer]);
    const onnx::NodeProto& node = model_.node(layer);
    for (size_t slot = 0; slot < operand_count(node); ++slot) {
      if (!source_.is_constant(node.inputs[slot])) continue;
      const Tensor values = source_.weights(node.inputs[slot])->load();
      if (!is_finite(values)) return false;
      model_.stored[layer][slot] = shared(store_as_activation(values));
    }
    return true;
  }

  // Layers that share weights go on sharing them, if they rounded them alike.
  StoredOperand shared(const StoredOperand& operand) {
    Key key(operand.axis, operand.rounded.levels.dtype(), operand.rounded.levels.shape());
    for (const Tensor& part :
         {operand.rounded.levels, operand.rounded.scales, operand.rounded.zero_points.value_or(Tensor())})
      key.add(digest_of(std::span(part.data(), part.byte_size())));
    return first_stored_.emplace(key.digest(), operand).first->second;
  }

  // Returns whether that changed the model, and went well.
  bool smooth() {
    std::map<std::string, Activation> smoothed = choose_smoothings(model_, unkept(), moments_);
    for (auto& [name, activation] : smoothed) {
      model_.found.scale_owners.erase(name);
      activation.elements = model_.activations[name].elements;
      model_.activations[name] = activation;
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].kept_because.empty() && model_.has_weights(i) &&
          model_.activation(model_.node(i).inputs[0]).smoothing &&
          !store_weights(i, model_.stored_smoothed[i]))
        return false;
    }
    return !smoothed.empty();
  }

  void describe_spared_layers() {
    const StaticPlan plan = model_.plan(unkept(), spared_);
    auto is_rounded = [&](const std::string& name) { return plan.rounded.contains(model_.owner(name)); };
    for (size_t i = 0; i < layers.size(); ++i) {
      Layer& layer = layers[i];
      if (!layer.kept_because.empty()) continue;
      if (!plan.rewritten[i]) {
        layer.kept_because =
            is_gemm(model_.node(i)) ? "the output is sensitive to it" : "it lies amid float work";
        continue;
      }
      const bool is_integer = model_.is_integer(i, plan);
      if (!is_integer) {
        layer.spared = "8-bit weights with a float input";
      } else if (!model_.may_output_float(i) && spared_.activations.contains(model_.output(i))) {
        layer.spared = "a float result";
      }
      const bool is_smoothed = is_integer && !model_.stored_smoothed[i].empty();
      estimate_snr(i, is_smoothed ? model_.stored_smoothed[i] : model_.stored[i], is_rounded);
    }
  }

  const SourceGraph& source_;
  TensorTypes types_;
  const Runner& runner_;
  const Options& options_;
  StaticModel model_;
  Spared spared_;
  std::unique_ptr<Session> observer_;
  int64_t observed_ = 0;
  std::map<Channels, ChannelMoments> moments_;
  std::map<Digest, StoredOperand> first_stored_;
};

}  // namespace

std::unique_ptr<Recipe> static_int8_recipe(const SourceGraph& source, const Feeds& example,
                                           const Runner& runner) {
  return std::make_unique<StaticInt8>(source, example, runner);
}

}  // namespace nybble::quantize
