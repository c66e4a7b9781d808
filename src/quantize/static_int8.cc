// static_int8: each layer reads DequantizeLinear nodes and feeds a QuantizeLinear.
#include <algorithm>

#include "quantize/recipe.h"
#include "quantize/rewrite.h"
#include "quantize/static_layers.h"
#include "quantize/static_weights.h"
#include "quantize/statistics.h"
#include "quantize/upgrade.h"

namespace nybble::quantize {
namespace {

struct Activation {
  Histogram histogram;
  std::optional<Tensor> scale, zero_point;  // Once it is settled.
  double noise_share = 0;
};

using StoredOperands = std::map<size_t, StoredOperand>;  // By input slot.

bool needs_types(const onnx::NodeProto& node) { return is_coverable(node) || upgrade_needs_type(node); }

bool is_dilated_average(const onnx::NodeProto& node) {
  const onnx::Attribute* dilations = node.attribute("dilations");
  return node.op_type == "AveragePool" && dilations != nullptr &&
         std::ranges::any_of(dilations->integers, [](int64_t dilation) { return dilation != 1; });
}

class StaticInt8 : public Recipe {
 public:
  StaticInt8(const SourceGraph& source, const Feeds& example, const Options& options)
      : source_(source),
        types_(source.types(needs_types, example)),
        options_(options),
        found_(find_static_layers(source, types_)) {
    layers = std::move(found_.layers);
    stored_.resize(layers.size());
    for (const Layer& layer : layers) {
      for (const std::string& name : activations_of(layer)) activations_[found_.scale_owner(name)];
      const onnx::NodeProto& node = first_node(layer);
      if (corrects_bias(node)) moments_.try_emplace(channels_of(node), channels_of(node).second);
    }
  }

  std::vector<std::string> watched() const override {
    std::vector<std::string> names;
    for (const auto& [name, activation] : activations_) names.push_back(name);
    for (const auto& [channels, moments] : moments_) names.push_back(channels.first);
    return names;
  }

  void observe(const std::string& name, const Tensor& values) override {
    if (activations_.contains(name)) activations_.at(name).histogram.add(values);
    for (const int axis : {-1, 1})
      if (moments_.contains({name, axis})) moments_.at({name, axis}).add(values);
  }

  void prepare(size_t index) override {
    Layer& layer = layers[index];
    if (is_dilated_average(first_node(layer))) {
      layer.kept_because = "ONNX Runtime cannot load a quantized AveragePool with dilations";
      return;
    }
    double noise_share = 0;
    for (const std::string& name : activations_of(layer)) {
      if (!settle(found_.scale_owner(name))) {
        layer.kept_because = text("'{}' is huge or not finite on the calibration data", name);
        return;
      }
      if (name != output_of(layer) || !may_output_float(layer) || !source_.is_output(name))
        noise_share += activation(name).noise_share;
    }
    if (!store_constants(layer, stored_[index])) {
      layer.kept_because = "its weights are not finite";
      return;
    }
    for (const auto& [slot, operand] : stored_[index]) noise_share += operand.rounded.noise_share;
    layer.snr_db = decibels_of_noise_share(noise_share);
  }

  onnx::Model apply(const std::vector<bool>& chosen) const override {
    std::map<size_t, size_t> layer_of_node;
    Names read_quantized;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!chosen[i]) continue;
      for (size_t position : layers[i].nodes) layer_of_node[position] = i;
      for (const std::string& name : first_node(layers[i]).inputs)
        read_quantized.insert(found_.scale_owner(name));
    }
    if (layer_of_node.empty()) return source_.model();

    Writer writer{Rewrite(source_.model())};
    for (size_t position = 0; position < source_.nodes().size(); ++position) {
      const auto found = layer_of_node.find(position);
      if (found == layer_of_node.end()) {
        writer.rewrite.add(source_.nodes()[position]);
      } else if (const Layer& layer = layers[found->second]; position == layer.nodes.back()) {
        add_layer(writer, found->second,
                  !may_output_float(layer) || read_quantized.contains(output_of(layer)));
      }
    }
    return upgraded(std::move(writer.rewrite).finish(), types_);
  }

 private:
  struct Writer {
    Rewrite rewrite;
    std::map<std::string, std::string> dequantized;  // The name under which a layer reads each tensor.
  };

  const onnx::NodeProto& first_node(const Layer& layer) const { return source_.nodes()[layer.nodes[0]]; }
  const std::string& output_of(const Layer& layer) const {
    return source_.nodes()[layer.nodes.back()].outputs[0];
  }
  const Activation& activation(const std::string& name) const {
    return activations_.at(found_.scale_owner(name));
  }
  // Runtimes have integer kernels with a float result for these, but not for the others.
  static bool may_output_float(const Layer& layer) {
    return layer.op_type == "MatMul" || layer.op_type == "Gemm";
  }

  const onnx::NodeProto* batch_norm_of(const Layer& layer) const {
    const onnx::NodeProto& second = source_.nodes()[layer.nodes[layer.nodes.size() > 1 ? 1 : 0]];
    return second.op_type == "BatchNormalization" ? &second : nullptr;
  }

  // The input and the axis that a product sums over.
  static std::pair<std::string, int> channels_of(const onnx::NodeProto& node) {
    return {node.inputs[0], node.op_type == "Conv" ? 1 : -1};
  }
  bool corrects_bias(const onnx::NodeProto& node) const {
    return is_one_of(node, {"Conv", "Gemm"}) && integer_of(node, "transA", 0) == 0 &&
           source_.is_constant(node.inputs[1]);
  }

  std::vector<std::string> activations_of(const Layer& layer) const {
    const onnx::NodeProto& node = first_node(layer);
    std::vector<std::string> names(node.inputs.begin(), node.inputs.begin() + operand_count(node));
    std::erase_if(names, [&](const std::string& name) { return source_.is_constant(name); });
    names.push_back(output_of(layer));
    return names;
  }

  bool settle(const std::string& name) {
    Activation& tensor = activations_.at(name);
    if (tensor.scale || !tensor.histogram.can_be_quantized()) return tensor.scale.has_value();
    // An output's extremes are often the answer.
    const Range range = tensor.histogram.range(source_.is_output(name) ? Method::MinMax : options_.method,
                                               options_.percentile_or_default());
    tensor.scale.emplace(DType::F32, Shape{}).set_real(0, range.scale());
    tensor.zero_point.emplace(DType::U8, Shape{}).set_integer(0, range.zero_point());
    tensor.noise_share = tensor.histogram.noise_share(range);
    return true;
  }

  bool store_constants(const Layer& layer, StoredOperands& stored) {
    const onnx::NodeProto& node = first_node(layer);
    if (is_gemm(node) && source_.is_constant(node.inputs[1]) && !source_.is_constant(node.inputs[0])) {
      const auto means = corrects_bias(node) ? moments_.at(channels_of(node)).means() : std::vector<float>();
      const auto product =
          store_product(source_, node, batch_norm_of(layer),
                        static_cast<float>(activation(node.inputs[0]).scale->real(0)), means);
      if (!product) return false;
      stored[1] = shared(node.inputs[1], product->weights);
      if (product->bias) stored[2] = *product->bias;
      return true;
    }
    for (size_t slot = 0; slot < operand_count(node); ++slot) {
      if (!source_.is_constant(node.inputs[slot])) continue;
      const Tensor values = source_.weights(node.inputs[slot])->load();
      if (!is_finite(values)) return false;
      stored[slot] = shared(node.inputs[slot], store_as_activation(values));
    }
    return true;
  }

  // Layers that share weights go on sharing them, if they rounded them alike.
  StoredOperand shared(const std::string& name, const StoredOperand& operand) {
    const StoredOperand& first = first_stored_.emplace(name, operand).first->second;
    auto same = [](const Tensor& a, const Tensor& b) {
      return a.dtype() == b.dtype() && a.shape() == b.shape() &&
             std::equal(a.data(), a.data() + a.byte_size(), b.data());
    };
    const bool alike = first.axis == operand.axis && same(first.rounded.scales, operand.rounded.scales) &&
                       same(first.rounded.levels, operand.rounded.levels);
    return alike ? first : operand;
  }

  static std::string add_stored(Rewrite& rewrite, const std::string& name, const StoredOperand& operand) {
    const Rounded& rounded = operand.rounded;
    std::vector<std::string> inputs = {rewrite.add_constant(name + "_q", rounded.levels),
                                       rewrite.add_constant(name + "_scale", rounded.scales)};
    if (rounded.zero_points) inputs.push_back(rewrite.add_constant(name + "_zero", *rounded.zero_points));
    return rewrite.emit("DequantizeLinear", inputs, name + "_dq", {{"axis", int64_t{operand.axis}}});
  }

  // Takes `from` through the integers of tensor `name` into `to`.
  void add_round_trip(Writer& writer, const std::string& name, const std::string& from,
                      const std::string& to) const {
    Rewrite& rewrite = writer.rewrite;
    const std::string scale = rewrite.add_constant(name + "_scale", *activation(name).scale);
    const std::string zero_point = rewrite.add_constant(name + "_zero", *activation(name).zero_point);
    const std::string levels = rewrite.emit("QuantizeLinear", {from, scale, zero_point}, name + "_q");
    rewrite.add_new({"DequantizeLinear", {levels, scale, zero_point}, {to}});
    writer.dequantized[name] = to;
  }

  void add_layer(Writer& writer, size_t index, bool quantize_output) const {
    const Layer& layer = layers[index];
    Rewrite& rewrite = writer.rewrite;
    std::vector<onnx::NodeProto> nodes;
    for (size_t position : layer.nodes) nodes.push_back(source_.nodes()[position]);
    if (batch_norm_of(layer) != nullptr) {
      nodes[0].outputs = nodes[1].outputs;
      nodes[0].inputs = {nodes[0].inputs[0], nodes[0].inputs[1], nodes[1].inputs[2]};
      nodes.erase(nodes.begin() + 1);
    }
    if (layer.op_type == "AveragePool") rewrite.remove_attribute(nodes[0], "dilations");  // Even ones of 1.
    for (size_t slot = 0; slot < nodes[0].inputs.size(); ++slot) {
      std::string& name = nodes[0].inputs[slot];
      if (stored_[index].contains(slot)) {
        name = add_stored(rewrite, name, stored_[index].at(slot));
      } else if (slot < operand_count(nodes[0])) {
        if (!writer.dequantized.contains(name))
          add_round_trip(writer, name, name, rewrite.fresh_name(name + "_dq"));
        name = writer.dequantized.at(name);
      }
    }
    // The rounded result takes over the tensor's name, so that all its readers get it.
    const std::string& output = output_of(layer);
    if (quantize_output) nodes.back().outputs[0] = rewrite.fresh_name(output + "_float");
    for (const onnx::NodeProto& node : nodes) rewrite.add(node);
    if (quantize_output) add_round_trip(writer, output, nodes.back().outputs[0], output);
  }

  const SourceGraph& source_;
  TensorTypes types_;
  const Options& options_;
  StaticLayers found_;
  std::map<std::string, Activation> activations_;
  std::map<std::pair<std::string, int>, ChannelMoments> moments_;
  std::vector<StoredOperands> stored_;  // By layer.
  std::map<std::string, StoredOperand> first_stored_;
};

}  // namespace

std::unique_ptr<Recipe> static_int8_recipe(const SourceGraph& source, const Feeds& example,
                                           const Options& options) {
  return std::make_unique<StaticInt8>(source, example, options);
}

}  // namespace nybble::quantize
