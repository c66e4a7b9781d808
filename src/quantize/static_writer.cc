// Each layer reads DequantizeLinear nodes and feeds a QuantizeLinear.
#include <algorithm>

#include "quantize/rewrite.h"
#include "quantize/static_model.h"
#include "quantize/upgrade.h"

namespace nybble::quantize {
namespace {

class StaticWriter {
 public:
  StaticWriter(const StaticModel& model, const StaticPlan& plan)
      : model_(model), source_(*model.source), plan_(plan), rewrite_(source_.model()) {
    for (size_t i = 0; i < model.size(); ++i) {
      if (!plan.rewritten[i]) continue;
      for (size_t position : model.found.layers[i].nodes) layer_of_node_[position] = i;
    }
  }

  onnx::Model run() && {
    if (layer_of_node_.empty()) return source_.model();
    for (size_t position = 0; position < source_.nodes().size(); ++position) {
      const auto found = layer_of_node_.find(position);
      if (found == layer_of_node_.end()) {
        rewrite_.add(source_.nodes()[position]);
      } else if (position == model_.found.layers[found->second].nodes.back()) {
        add_layer(found->second);
      }
    }
    return upgraded(std::move(rewrite_).finish(), *model_.types);
  }

 private:
  bool is_rounded(const std::string& name) const { return plan_.rounded.contains(model_.owner(name)); }
  bool is_smoothed(const std::string& name) const {
    return is_rounded(name) && model_.activation(name).smoothing;
  }
  bool has_smoothed_weights(size_t layer) const {
    return plan_.stores[layer] && model_.has_weights(layer) && is_smoothed(model_.node(layer).inputs[0]);
  }

  // A convolution can divide its own output by the factors, through the scales of its weights and bias, since
  // a ReLU commutes with that. This is cross-layer equalisation.
  bool folds_smoothing(size_t layer) const {
    const std::string& output = model_.output(layer);
    const onnx::NodeProto& node = model_.node(layer);
    if (!is_smoothed(output) || source_.is_output(output) || node.op_type != "Conv" || !plan_.stores[layer] ||
        !model_.has_weights(layer) || source_.producer(output)->op_type == "Clip" ||
        (!input_of(node, 2).empty() && !model_.stored[layer].contains(2)))
      return false;
    return std::ranges::all_of(source_.readers(output), [&](size_t reader) {
      return layer_of_node_.contains(reader) && source_.nodes()[reader].op_type == "Conv" &&
             has_smoothed_weights(layer_of_node_.at(reader)) && source_.nodes()[reader].inputs[0] == output;
    });
  }

  std::string add_stored(const std::string& name, const StoredOperand& operand) {
    const Rounded& rounded = operand.rounded;
    std::vector<std::string> inputs = {rewrite_.add_constant(name + "_q", rounded.levels),
                                       rewrite_.add_constant(name + "_scale", rounded.scales)};
    if (rounded.zero_points) inputs.push_back(rewrite_.add_constant(name + "_zero", *rounded.zero_points));
    return rewrite_.emit("DequantizeLinear", inputs, name + "_dq", {{"axis", int64_t{operand.axis}}});
  }

  // Takes `from` through the integers of tensor `name` into `to`.
  void add_round_trip(const std::string& name, const std::string& from, const std::string& to) {
    const Activation& activation = model_.activation(name);
    const std::string scale = rewrite_.add_constant(name + "_scale", *activation.scale);
    const std::string zero_point = rewrite_.add_constant(name + "_zero", *activation.zero_point);
    const std::string levels = rewrite_.emit("QuantizeLinear", {from, scale, zero_point}, name + "_q");
    rewrite_.add_new({"DequantizeLinear", {levels, scale, zero_point}, {to}});
    dequantized_[name] = to;
  }

  std::string times(const std::string& name, const Tensor& factors) {
    return rewrite_.emit("Mul", {name, rewrite_.add_constant(name + "_factors", factors)},
                         name + "_smoothed");
  }

  std::string read_rounded(const std::string& name, size_t layer) {
    const std::optional<Smoothing>& smoothing = model_.activation(name).smoothing;
    if (smoothing && !model_.has_weights(layer)) return name;
    if (!dequantized_.contains(name))
      add_round_trip(name, smoothing ? times(name, smoothing->forth) : name,
                     rewrite_.fresh_name(name + "_dq"));
    return smoothing && !plan_.stores[layer] ? times(dequantized_.at(name), smoothing->back)
                                             : dequantized_.at(name);
  }

  StoredOperands constants_of(size_t layer) const {
    if (!plan_.stores[layer]) return {};
    StoredOperands constants =
        has_smoothed_weights(layer) ? model_.stored_smoothed[layer] : model_.stored[layer];
    if (!folds_smoothing(layer)) return constants;
    const std::vector<float>& factors = model_.activation(model_.output(layer)).smoothing->factors;
    for (auto& [slot, operand] : constants) {
      Tensor& scales = operand.rounded.scales = operand.rounded.scales.clone();
      for (int64_t n = 0; n < scales.size(); ++n) scales.mutable_data<float>()[n] /= factors[n];
    }
    return constants;
  }

  void add_layer(size_t layer) {
    std::vector<onnx::NodeProto> nodes;
    for (size_t position : model_.found.layers[layer].nodes) nodes.push_back(source_.nodes()[position]);
    if (plan_.stores[layer] && model_.batch_norm(layer) != nullptr) {
      nodes[0].outputs = nodes[1].outputs;
      nodes[0].inputs = {nodes[0].inputs[0], nodes[0].inputs[1], nodes[1].inputs[2]};
      nodes.erase(nodes.begin() + 1);
    }
    if (nodes[0].op_type == "AveragePool")
      rewrite_.remove_attribute(nodes[0], "dilations");  // Even ones of 1.
    const StoredOperands constants = constants_of(layer);
    for (size_t slot = 0; slot < nodes[0].inputs.size(); ++slot) {
      std::string& name = nodes[0].inputs[slot];
      if (constants.contains(slot)) {
        name = add_stored(name, constants.at(slot));
      } else if (slot < operand_count(nodes[0]) && is_rounded(name)) {
        name = read_rounded(name, layer);
      }
    }
    // The rounded result takes over the tensor's name, so that all its readers get it.
    const std::string& output = model_.output(layer);
    const bool rounds = is_smoothed(output) ? folds_smoothing(layer) : is_rounded(output);
    if (rounds) nodes.back().outputs[0] = rewrite_.fresh_name(output + "_float");
    for (const onnx::NodeProto& node : nodes) rewrite_.add(node);
    if (rounds) add_round_trip(output, nodes.back().outputs[0], output);
  }

  const StaticModel& model_;
  const SourceGraph& source_;
  const StaticPlan& plan_;
  Rewrite rewrite_;
  std::map<size_t, size_t> layer_of_node_;
  std::map<std::string, std::string> dequantized_;  // The name under which a layer reads each tensor.
};

}  // namespace

onnx::Model write_static(const StaticModel& model, const StaticPlan& plan) {
  return StaticWriter(model, plan).run();
}

}  // namespace nybble::quantize
