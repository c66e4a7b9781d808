#include "quantize/static_layers.h"

#include <algorithm>

namespace nybble::quantize {
namespace {

bool is_activation_or_pool(const onnx::NodeProto& node) {
  return is_one_of(node, {"Relu",      "Clip",     "LeakyRelu",   "PRelu",         "Elu",
                          "Celu",      "Selu",     "Sigmoid",     "Tanh",          "HardSigmoid",
                          "HardSwish", "Softplus", "Softsign",    "Mish",          "Swish",
                          "Gelu",      "MaxPool",  "AveragePool", "GlobalMaxPool", "GlobalAveragePool"});
}

bool only_moves_values(const onnx::NodeProto& node) {
  return is_one_of(node, {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice",
                          "Split", "Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"});
}

class Finder {
 public:
  Finder(const SourceGraph& source, const TensorTypes& types) : source_(source), types_(types) {}

  StaticLayers run() {
    for (const onnx::ValueInfo& input : source_.model().graph.inputs) {
      if (!source_.is_constant(input.name)) from_inputs_.insert(input.name);
    }
    for (size_t i = 0; i < source_.nodes().size(); ++i) {
      const onnx::NodeProto& node = source_.nodes()[i];
      if (node.outputs.empty() || absorbed_.contains(node.outputs[0])) continue;
      if (only_moves_values(node)) {
        for (const std::string& output : node.outputs) follow(node.inputs[0], output);
      } else if (is_covered(node)) {
        add_layer(i);
      }
    }
    return std::move(found_);
  }

 private:
  void follow(const std::string& input, const std::string& output) {
    if (from_inputs_.contains(input)) from_inputs_.insert(output);
    if (!from_layers_.contains(input)) return;
    from_layers_.insert(output);
    found_.scale_owners[output] = found_.scale_owner(input);
  }

  const onnx::NodeProto* only_reader(const std::string& name) const {
    const std::optional<size_t> position = source_.only_reader(name);
    return position ? &source_.nodes()[*position] : nullptr;
  }

  bool is_covered(const onnx::NodeProto& node) const {
    if (!is_coverable(node)) return false;
    if (node.outputs.size() > 1 || source_.is_constant(node.outputs[0])) return false;
    // An attention mask is so large that the scores beside it would all round to one level.
    const onnx::NodeProto* reader = only_reader(node.outputs[0]);
    if (node.op_type == "Add" && reader != nullptr && reader->op_type == "Softmax") return false;

    return std::all_of(node.inputs.begin(), node.inputs.begin() + operand_count(node), [&](const auto& name) {
      if (name.empty() || types_.at(name).dtype != DType::F32) return false;
      if (source_.is_constant(name)) return source_.weights(name) && product(types_.at(name).dims) != 0;
      const onnx::NodeProto* producer = source_.producer(name);
      if (producer != nullptr && producer->op_type == "DequantizeLinear") return false;
      // Amid float work, such as a norm spelled out, rounding would cost accuracy and save nothing.
      return is_gemm(node) || from_inputs_.contains(name) || from_layers_.contains(name);
    });
  }

  bool has_constants_from(const onnx::NodeProto& node, size_t first) const {
    return std::all_of(node.inputs.begin() + first, node.inputs.end(),
                       [&](const std::string& name) { return name.empty() || source_.weights(name); });
  }

  void add_layer(size_t position) {
    const onnx::NodeProto& node = source_.nodes()[position];
    Layer& layer = found_.layers.emplace_back(Layer{node.label(), node.op_type, {position}});
    std::string output = node.outputs[0];
    auto absorb_if = [&](auto accepts) {
      const onnx::NodeProto* next = only_reader(output);
      if (next == nullptr || next->outputs.size() != 1 || !accepts(*next)) return;
      layer.nodes.push_back(*source_.only_reader(output));
      absorbed_.insert(output = next->outputs[0]);
    };
    absorb_if([&](const onnx::NodeProto& next) {
      if (node.op_type == "MatMul" && is_one_of(next, {"Add"}))
        return source_.is_constant(next.inputs[0]) || source_.is_constant(next.inputs[1]);
      return node.op_type == "Conv" && is_one_of(next, {"BatchNormalization"}) &&
             integer_of(next, "training_mode", 0) == 0 && has_constants_from(node, 1) &&
             has_constants_from(next, 1);
    });
    absorb_if([&](const onnx::NodeProto& next) {
      return (is_gemm(node) || node.op_type == "Add") && is_one_of(next, {"Relu", "Clip"}) &&
             has_constants_from(next, 1);
    });
    from_layers_.insert(output);
    if (node.op_type == "MaxPool") found_.scale_owners[output] = found_.scale_owner(node.inputs[0]);
  }

  const SourceGraph& source_;
  const TensorTypes& types_;
  StaticLayers found_;
  Names from_inputs_;
  Names from_layers_;
  Names absorbed_;
};

}  // namespace

const std::string& StaticLayers::scale_owner(const std::string& name) const {
  const auto found = scale_owners.find(name);
  return found == scale_owners.end() ? name : found->second;
}

StaticLayers find_static_layers(const SourceGraph& source, const TensorTypes& types) {
  return Finder(source, types).run();
}

bool is_coverable(const onnx::NodeProto& node) {
  return is_gemm(node) || is_activation_or_pool(node) || is_one_of(node, {"Add", "Mul", "Concat"});
}

bool is_gemm(const onnx::NodeProto& node) { return is_one_of(node, {"Conv", "MatMul", "Gemm"}); }

size_t operand_count(const onnx::NodeProto& node) {
  return is_gemm(node) ? 2 : is_activation_or_pool(node) ? 1 : node.inputs.size();
}

}  // namespace nybble::quantize
