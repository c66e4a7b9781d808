// Products become MatMulNBits, and lookups dequantize only the rows that they pick.
#include "quantize/rewrite.h"
#include "quantize/weight_model.h"

namespace nybble::quantize {
namespace {

constexpr int64_t kInt8AccuracyLevel = 4;

class WeightWriter {
 public:
  WeightWriter(const WeightModel& model, const onnx::Model& source, const Options& options,
               const std::vector<bool>& chosen)
      : source_(source), rewrite_(source), rounds_inputs_(options.rounds_inputs()) {
    for (size_t i = 0; i < model.uses.size(); ++i) {
      if (chosen[i]) matrix_of_[model.uses[i].node] = &model.matrices[model.uses[i].matrix];
    }
  }

  onnx::Model run() && {
    add_nodes(source_.graph.nodes);
    return std::move(rewrite_).finish();
  }

 private:
  void add_nodes(const std::vector<onnx::NodeProto>& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      if (const auto found = matrix_of_.find(&node); found != matrix_of_.end()) {
        add_use(node, *found->second);
        continue;
      }
      onnx::NodeProto copy = node;
      for (onnx::Attribute& attribute : copy.attributes) {
        if (attribute.graph)
          attribute.graph = rewrite_.refill(*attribute.graph, [&] { add_nodes(attribute.graph->nodes); });
      }
      rewrite_.add(std::move(copy));
    }
  }

  // ONNX Runtime has few kernels for bfloat16, so such a layer computes in float32.
  static DType compute_type(const Matrix& matrix) {
    return matrix.weights.dtype == DType::BF16 ? DType::F32 : matrix.weights.dtype;
  }

  std::string cast(const std::string& name, DType to) {
    return rewrite_.emit("Cast", {name}, text("{}_{}", name, name_of(to)),
                         {{"to", static_cast<int64_t>(to)}});
  }

  std::string operand(const std::string& name, const Matrix& matrix) {
    return compute_type(matrix) == matrix.weights.dtype ? name : cast(name, compute_type(matrix));
  }

  void add_use(onnx::NodeProto node, const Matrix& matrix) {
    const std::string output = node.outputs[0];
    const bool narrows = compute_type(matrix) != matrix.weights.dtype;
    if (narrows) node.outputs[0] = rewrite_.fresh_name(output + "_wide");
    if (!is_lookup(node)) {
      add_gemm(node, matrix);
    } else if (matrix.has_product) {
      add_tied_lookup(node, matrix);
    } else {
      add_lookup(node, matrix);
    }
    if (narrows)
      rewrite_.add_new(
          {"Cast", node.outputs, {output}, {{"to", static_cast<int64_t>(matrix.weights.dtype)}}});
  }

  // The levels, the scales and any zero points.
  std::vector<std::string> add_constants(const Matrix& matrix) {
    const Rounded& rounded = matrix.encoding.rounded;
    std::vector<std::string> names = {
        rewrite_.add_constant(text("{}_int{}", matrix.name, matrix.encoding.grouping.bits), rounded.levels),
        rewrite_.add_constant(matrix.name + "_scale", rounded.scales)};
    if (rounded.scales.dtype() != compute_type(matrix)) {
      names[1] = rewrite_.emit_once("Cast", {names[1]}, names[1] + "_wide",
                                    {{"to", static_cast<int64_t>(compute_type(matrix))}});
    }
    if (rounded.zero_points)
      names.push_back(rewrite_.add_constant(matrix.name + "_zero", *rounded.zero_points));
    return names;
  }

  void add_lookup(onnx::NodeProto node, const Matrix& table) {
    const std::string output = node.outputs[0];
    const std::vector<std::string> constants = add_constants(table);
    const std::string scales = rewrite_.emit("Gather", {constants[1], node.inputs[1]}, output + "_scale");
    node.inputs[0] = constants[0];
    node.outputs[0] = rewrite_.fresh_name(output + "_int8");
    rewrite_.add(node);
    rewrite_.add_new({"Mul", {cast(node.outputs[0], compute_type(table)), scales}, {output}});
  }

  // Each row of the table is a column of the head, so the head's packed weights serve both.
  void add_tied_lookup(const onnx::NodeProto& node, const Matrix& matrix) {
    std::vector<std::string> inputs = add_constants(matrix);
    inputs[0] = rewrite_.emit_once("Flatten", {inputs[0]}, inputs[0] + "_rows");
    inputs.insert(inputs.begin() + 1, node.inputs[1]);
    const Grouping& grouping = matrix.encoding.grouping;
    rewrite_.add_new({"GatherBlockQuantized",
                      inputs,
                      node.outputs,
                      {{"bits", int64_t{grouping.bits}}, {"block_size", int64_t{grouping.group_size}}},
                      "com.microsoft",
                      node.name});
  }

  std::string input_of_gemm(const onnx::NodeProto& node, const Matrix& matrix) {
    const std::optional<Tensor>& factors = matrix.encoding.input_factors;
    if (!factors) {
      const std::string input = operand(node.inputs[0], matrix);
      return integer_of(node, "transA", 0) == 0 ? input
                                                : rewrite_.emit("Transpose", {input}, input + "_transposed");
    }
    const std::string constant = rewrite_.add_constant(node.inputs[0] + "_factors", *factors);
    std::string& scaled = scaled_inputs_[constant];
    if (scaled.empty())
      scaled = rewrite_.emit("Mul", {operand(node.inputs[0], matrix), constant}, node.inputs[0] + "_scaled");
    return scaled;
  }

  void add_gemm(const onnx::NodeProto& node, const Matrix& matrix) {
    const std::string& output = node.outputs[0];
    onnx::NodeSpec product{"MatMulNBits", add_constants(matrix), {output}, {}, "com.microsoft", node.name};
    product.inputs.insert(product.inputs.begin(), input_of_gemm(node, matrix));
    product.attributes = {{"K", matrix.depth()},
                          {"N", matrix.columns()},
                          {"bits", int64_t{matrix.encoding.grouping.bits}},
                          {"block_size", int64_t{matrix.encoding.grouping.group_size}}};
    if (rounds_inputs_) product.attributes["accuracy_level"] = kInt8AccuracyLevel;

    // What is left of a Gemm: alpha * product + beta * bias.
    const double alpha = real_of(node, "alpha", 1);
    const double beta = real_of(node, "beta", 1);
    const bool has_bias = !input_of(node, 2).empty() && beta != 0;
    if (alpha != 1 || has_bias) product.outputs[0] = rewrite_.fresh_name(output + "_product");
    rewrite_.add_new(product);
    auto times = [&](const std::string& name, const double& factor, bool is_last) {
      if (factor == 1) return name;
      const Tensor constant = Tensor::of_reals(compute_type(matrix), {}, {&factor, 1});
      std::string result = is_last ? output : rewrite_.fresh_name(name + "_scaled");
      rewrite_.add_new({"Mul", {name, rewrite_.add_constant(name + "_factor", constant)}, {result}});
      return result;
    };
    const std::string scaled = times(product.outputs[0], alpha, !has_bias);
    if (has_bias)
      rewrite_.add_new({"Add", {scaled, times(operand(node.inputs[2], matrix), beta, false)}, {output}});
  }

  const onnx::Model& source_;
  Rewrite rewrite_;
  bool rounds_inputs_;
  std::map<const onnx::NodeProto*, const Matrix*> matrix_of_;
  std::map<std::string, std::string> scaled_inputs_;  // By the name of their factors.
};

}  // namespace

onnx::Model WeightModel::write(const std::vector<bool>& chosen) const {
  return WeightWriter(*this, source_.model(), options_, chosen).run();
}

}  // namespace nybble::quantize
