// dynamic_int8 and int4: products become MatMulNBits, and embedding tables int8 with a scale a row.
#include <tuple>

#include "base/npy.h"
#include "quantize/recipe.h"
#include "quantize/rewrite.h"
#include "quantize/rounding.h"
#include "quantize/statistics.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kInt8AccuracyLevel = 4;

bool is_embedding(const onnx::NodeProto& node) { return node.op_type == "Gather"; }
bool is_transposed(const onnx::NodeProto& node) { return integer_of(node, "transB", 0) != 0; }
const std::string& weights_of(const onnx::NodeProto& node) { return node.inputs[is_embedding(node) ? 0 : 1]; }

class WeightOnly : public Recipe {
 public:
  WeightOnly(const SourceGraph& source, const Options& options, int threads)
      : source_(source),
        options_(options),
        grouping_{options.scheme == Scheme::Int4 ? 4 : 8, options.group_size_or_default(), options.symmetric,
                  options.method == Method::Mse, threads} {
    for (size_t i = 0; i < source.nodes().size(); ++i) {
      const onnx::NodeProto& node = source.nodes()[i];
      if (!is_one_of(node, {"MatMul", "Gemm", "Gather"}) || node.inputs.size() < 2) continue;
      if (source.is_constant(node.outputs[0]) || integer_of(node, "axis", 0) != 0) continue;
      // From opset 29, A has any rank, so no one Transpose swaps its last two axes.
      if (integer_of(node, "transA", 0) != 0 && source.model().opsets.at("") >= 29) continue;
      const std::optional<Weights> weights = source.weights(weights_of(node));
      if (!weights || weights->shape.size() != 2 || element_count(weights->shape) == 0) continue;
      if (weights->dtype != DType::F32 && weights->dtype != DType::F16) continue;
      layers.push_back({node.label(), node.op_type, {i}});
      weights_.push_back(*weights);
    }
    rounded_.resize(layers.size());
  }

  // An error in a weight costs in proportion to the input that it multiplies.
  std::vector<std::string> watched() const override {
    std::vector<std::string> names;
    for (const Layer& layer : layers) {
      if (grouping_.bits == 4 && grouping_.search && multiplies_last_axis(node_of(layer)))
        names.push_back(node_of(layer).inputs[0]);
    }
    return names;
  }

  void observe(const std::string& name, const Tensor& values) override { moments_[name].add(values); }

  void prepare(size_t index) override {
    Layer& layer = layers[index];
    const onnx::NodeProto& node = node_of(layer);
    auto& shared = by_weights_[{weights_of(node), is_embedding(node), is_transposed(node)}];
    if (!shared) {
      const Tensor weights = weights_[index].load();
      if (!is_finite(weights)) {
        layer.kept_because = "its weights are not finite";
        return;
      }
      const auto importance =
          multiplies_last_axis(node) ? moments_[node.inputs[0]].mean_squares() : std::vector<float>();
      shared = is_embedding(node) ? round_rows(weights)
                                  : round_in_groups(weights, is_transposed(node), grouping_, importance);
    }
    rounded_[index] = *shared;
    layer.snr_db = decibels_of_noise_share(shared->noise_share);
  }

  onnx::Model apply(const std::vector<bool>& chosen) const override {
    Rewrite rewrite(source_.model());
    for (size_t i = 0, next = 0; i < source_.nodes().size(); ++i) {
      const onnx::NodeProto& node = source_.nodes()[i];
      const size_t index = next;
      if (next < layers.size() && layers[next].nodes[0] == i) ++next;
      if (next == index || !chosen[index]) {
        rewrite.add(node);
      } else if (is_embedding(node)) {
        add_embedding(rewrite, node, rounded_[index]);
      } else {
        add_gemm(rewrite, node, weights_[index].shape, rounded_[index]);
      }
    }
    return std::move(rewrite).finish();
  }

 private:
  const onnx::NodeProto& node_of(const Layer& layer) const { return source_.nodes()[layer.nodes[0]]; }

  static bool multiplies_last_axis(const onnx::NodeProto& node) {
    return !is_embedding(node) && integer_of(node, "transA", 0) == 0;
  }

  static Rounded round_rows(const Tensor& table) {
    Rounded rows = round_by_channel(table, 0);
    rows.scales = convert_saved_array(rows.scales, table.dtype()).reshaped({table.shape()[0], 1});
    return rows;
  }

  // Only the rows that are looked up become floats.
  static void add_embedding(Rewrite& rewrite, onnx::NodeProto node, const Rounded& table) {
    const std::string output = node.outputs[0];
    const std::string scales = rewrite.emit(
        "Gather", {rewrite.add_constant(node.inputs[0] + "_scale", table.scales), node.inputs[1]},
        output + "_scale");
    node.inputs[0] = rewrite.add_constant(node.inputs[0] + "_int8", table.levels);
    node.outputs[0] = rewrite.fresh_name(output + "_int8");
    rewrite.add(node);
    const std::string levels = rewrite.emit("Cast", {node.outputs[0]}, output + "_levels",
                                            {{"to", static_cast<int64_t>(table.scales.dtype())}});
    rewrite.add_new({"Mul", {levels, scales}, {output}});
  }

  void add_gemm(Rewrite& rewrite, const onnx::NodeProto& node, const Shape& shape,
                const Rounded& weights) const {
    const std::string& output = node.outputs[0];
    const std::string& stem = node.inputs[1];
    onnx::NodeSpec product{"MatMulNBits", {node.inputs[0]}, {output}, {}, "com.microsoft", node.name};
    if (!multiplies_last_axis(node))
      product.inputs[0] = rewrite.emit("Transpose", {node.inputs[0]}, node.inputs[0] + "_transposed");
    product.inputs.push_back(rewrite.add_constant(text("{}_int{}", stem, grouping_.bits), weights.levels));
    product.inputs.push_back(rewrite.add_constant(stem + "_scale", weights.scales));
    if (weights.zero_points)
      product.inputs.push_back(rewrite.add_constant(stem + "_zero", *weights.zero_points));
    product.attributes = {{"K", shape[is_transposed(node) ? 1 : 0]},
                          {"N", shape[is_transposed(node) ? 0 : 1]},
                          {"bits", int64_t{grouping_.bits}},
                          {"block_size", int64_t{grouping_.group_size}}};
    if (grouping_.bits == 8 || options_.int8_activations)
      product.attributes["accuracy_level"] = kInt8AccuracyLevel;

    // What is left of a Gemm: alpha * product + beta * bias.
    const double alpha = real_of(node, "alpha", 1);
    const double beta = real_of(node, "beta", 1);
    const bool has_bias = !input_of(node, 2).empty() && beta != 0;
    if (alpha != 1 || has_bias) product.outputs[0] = rewrite.fresh_name(output + "_product");
    rewrite.add_new(product);
    auto times = [&](const std::string& name, const double& factor, bool is_last) {
      if (factor == 1) return name;
      const Tensor constant = Tensor::of_reals(weights.scales.dtype(), {}, {&factor, 1});
      std::string result = is_last ? output : rewrite.fresh_name(name + "_scaled");
      rewrite.add_new({"Mul", {name, rewrite.add_constant(name + "_factor", constant)}, {result}});
      return result;
    };
    const std::string scaled = times(product.outputs[0], alpha, !has_bias);
    if (has_bias) rewrite.add_new({"Add", {scaled, times(node.inputs[2], beta, false)}, {output}});
  }

  const SourceGraph& source_;
  const Options& options_;
  Grouping grouping_;
  std::vector<Weights> weights_;  // By layer, as is the next.
  std::vector<Rounded> rounded_;
  std::map<std::tuple<std::string, bool, bool>, std::optional<Rounded>> by_weights_;
  std::map<std::string, ChannelMoments> moments_;
};

}  // namespace

std::unique_ptr<Recipe> weight_only_recipe(const SourceGraph& source, const Options& options, int threads) {
  return std::make_unique<WeightOnly>(source, options, threads);
}

}  // namespace nybble::quantize
