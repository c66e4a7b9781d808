#include "quantize/static_model.h"

#include <algorithm>

namespace nybble::quantize {

const onnx::NodeProto* StaticModel::batch_norm(size_t layer) const {
  const std::vector<size_t>& nodes = found.layers[layer].nodes;
  const onnx::NodeProto& second = source->nodes()[nodes[nodes.size() > 1 ? 1 : 0]];
  return second.op_type == "BatchNormalization" ? &second : nullptr;
}

const std::string& StaticModel::output(size_t layer) const {
  return source->nodes()[found.layers[layer].nodes.back()].outputs[0];
}

std::vector<std::string> StaticModel::inputs(size_t layer) const {
  const onnx::NodeProto& first = node(layer);
  std::vector<std::string> names(first.inputs.begin(), first.inputs.begin() + operand_count(first));
  std::erase_if(names, [&](const std::string& name) { return source->is_constant(name); });
  return names;
}

bool StaticModel::has_weights(size_t layer) const {
  const onnx::NodeProto& first = node(layer);
  return is_gemm(first) && source->is_constant(first.inputs[1]) && !source->is_constant(first.inputs[0]);
}

double StaticModel::multiply_adds(size_t layer) const {
  constexpr int64_t kUsualDepth = 64;  // For one that the data decides.
  const onnx::NodeProto& first = node(layer);
  if (!is_gemm(first)) return 0;
  const Dims& dims = types->at(first.inputs[1]).dims;
  const Dim depth = first.op_type == "Conv" ? product(std::span(dims).subspan(1))
                    : dims.size() < 2 || integer_of(first, "transB", 0) != 0 ? dims.back()
                                                                             : dims[dims.size() - 2];
  return static_cast<double>(activation(output(layer)).elements) *
         static_cast<double>(depth.known().value_or(kUsualDepth));
}

StaticPlan StaticModel::plan(const std::vector<bool>& chosen, const Spared& spared) const {
  StaticPlan plan{chosen, chosen};
  auto is_spared = [&](const std::string& name) { return spared.activations.contains(owner(name)); };
  for (size_t i = 0; i < size(); ++i) {
    if (!chosen[i]) continue;
    const std::vector<std::string> names = inputs(i);
    // Only weights can undo a smoothing.
    const bool reads_float = std::ranges::any_of(names, [&](const std::string& name) {
      return is_spared(name) || (activation(name).smoothing && !has_weights(i));
    });
    // Rounding around anything but a product pays only if it makes an integer kernel.
    const bool is_pointless = !has_weights(i) && (reads_float || (!is_gemm(node(i)) && is_spared(output(i))));
    plan.rewritten[i] = plan.stores[i] = !is_pointless && !spared.constants.contains(i);
    if (!plan.rewritten[i]) continue;
    for (const std::string& name : names) {
      if (!reads_float) plan.rounded.insert(owner(name));
    }
    if (!reads_float && !may_output_float(i) && !is_spared(output(i)) && !activation(output(i)).smoothing)
      plan.rounded.insert(owner(output(i)));
  }
  return plan;
}

bool StaticModel::is_integer(size_t layer, const StaticPlan& plan) const {
  return plan.stores[layer] && std::ranges::all_of(inputs(layer), [&](const std::string& name) {
           return plan.rounded.contains(owner(name));
         });
}

double StaticModel::int8_share(const StaticPlan& plan) const {
  double all = 0;
  double integer = 0;
  for (size_t i = 0; i < size(); ++i) {
    all += multiply_adds(i);
    integer += is_integer(i, plan) ? multiply_adds(i) : 0;
  }
  return all > 0 ? integer / all : 0;
}

}  // namespace nybble::quantize
