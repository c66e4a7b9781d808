#include "quantize/upgrade.h"

#include <algorithm>

#include "quantize/rewrite.h"

namespace nybble::quantize {
namespace {

// An attribute that became an input.
struct Move {
  std::string_view op_type;
  int64_t opset;
  const char* attribute;
  size_t slot;
  bool scalar = false;
};

constexpr Move kMoves[] = {
    {"Slice", 10, "starts", 1},    {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},      {"TopK", 10, "k", 1},
    {"Upsample", 9, "scales", 1},  {"Clip", 11, "min", 1, true},
    {"Clip", 11, "max", 2, true},  {"Pad", 11, "pads", 1},
    {"Pad", 11, "value", 2, true}, {"Squeeze", 13, "axes", 1},
    {"Unsqueeze", 13, "axes", 1},  {"ReduceSum", 13, "axes", 1},
    {"Split", 13, "split", 1},     {"Dropout", 12, "ratio", 1, true},
};

bool changes(const onnx::NodeProto& node, int64_t opset) {
  for (const Move& move : kMoves) {
    if (is_one_of(node, {move.op_type}) && opset < move.opset && node.attribute(move.attribute)) return true;
  }
  return is_one_of(node, {"Softmax", "LogSoftmax", "Hardmax", "Upsample", "Scatter"}) ||
         (opset < 11 && is_one_of(node, {"Resize"}));
}

[[noreturn]] void refuse(const std::string& what, int64_t opset) {
  fail(ErrorKind::Unsupported, "cannot raise {} from opset {} to {}; export the model at a newer opset", what,
       opset, kPerChannelOpset);
}

const onnx::TensorProto* stored_tensor(const onnx::Model& model, const std::string& name) {
  for (const onnx::NodeProto& node : model.graph.nodes) {
    const onnx::Attribute* value = is_one_of(node, {"Constant"}) ? node.attribute("value") : nullptr;
    if (value != nullptr && value->tensor && node.outputs == std::vector{name}) return &*value->tensor;
  }
  const auto found = std::ranges::find(model.graph.initializers, name, &onnx::TensorProto::name);
  return found == model.graph.initializers.end() ? nullptr : &*found;
}

// Only the main graph is rewritten.
void require_unchanged_within(const onnx::NodeProto& node, int64_t opset) {
  for (const onnx::Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const onnx::NodeProto& inner : attribute.graph->nodes) {
      if (changes(inner, opset)) refuse(text("the {} inside node '{}'", inner.op_type, node.label()), opset);
      require_unchanged_within(inner, opset);
    }
  }
}

bool may_pick_fewer(const onnx::Model& model, const onnx::NodeProto& resize) {
  const onnx::Attribute* mode = resize.attribute("mode");
  if (mode != nullptr && mode->strings != std::vector<std::string>{"nearest"}) return false;
  const onnx::TensorProto* stored = stored_tensor(model, resize.inputs.at(1));
  if (stored == nullptr) return true;
  const Tensor scales = onnx::load_tensor(*stored);
  for (int64_t i = 0; i < scales.size(); ++i) {
    if (scales.real(i) < 1) return true;
  }
  return false;
}

// An axis that shrinks once took the ceiling of each position, and any other the floor.
void add_resize(Rewrite& rewrite, onnx::NodeProto node, bool shrinks_apart) {
  node.op_type = "Resize";
  node.inputs.insert(node.inputs.begin() + 1, "");
  rewrite.set_attribute(node, "coordinate_transformation_mode", std::string("asymmetric"));
  if (shrinks_apart) {
    const std::string output = node.outputs[0];
    const std::string one = rewrite.add_constant(output + "_one", Tensor::of_reals(DType::F32, {}, {{1}}));
    const std::string down = rewrite.emit("Min", {node.inputs[2], one}, output + "_down");
    node.inputs[2] = rewrite.emit("Max", {node.inputs[2], one}, output + "_up");
    node.inputs[0] = rewrite.emit("Resize", {node.inputs[0], "", down}, output + "_shrunk",
                                  {{"coordinate_transformation_mode", std::string("asymmetric")},
                                   {"nearest_mode", std::string("ceil")}});
  }
  rewrite.set_attribute(node, "nearest_mode", std::string("floor"));
  rewrite.add(std::move(node));
}

void move_to_input(Rewrite& rewrite, onnx::NodeProto& node, const Move& move, DType data_type) {
  const onnx::Attribute& attribute = *node.attribute(move.attribute);
  const std::vector<double> reals(attribute.reals.begin(), attribute.reals.end());
  const Tensor values =
      reals.empty() ? Tensor::of_integers(DType::I64, {std::ssize(attribute.integers)}, attribute.integers)
                    : Tensor::of_reals(move.scalar ? data_type : DType::F32, {std::ssize(reals)}, reals);
  node.inputs.resize(std::max(node.inputs.size(), move.slot + 1));
  node.inputs[move.slot] = rewrite.add_constant(text("{}_{}", node.label(), move.attribute),
                                                move.scalar ? values.reshaped({}) : values);
  rewrite.remove_attribute(node, move.attribute);
}

// These once treated all axes from `axis` on as one row.
void add_row_operator(Rewrite& rewrite, onnx::NodeProto node, int rank) {
  const int64_t axis = integer_of(node, "axis", 1);
  rewrite.set_attribute(node, "axis", int64_t{-1});
  if (axis == -1 || axis == rank - 1) return rewrite.add(node);
  const std::string output = node.outputs[0];
  const std::string shape = rewrite.emit("Shape", {node.inputs[0]}, output + "_shape");
  node.inputs[0] = rewrite.emit("Flatten", {node.inputs[0]}, output + "_rows", {{"axis", axis}});
  node.outputs[0] = rewrite.fresh_name(output + "_flat");
  rewrite.add(node);
  rewrite.add_new({"Reshape", {node.outputs[0], shape}, {output}});
}

}  // namespace

bool upgrade_needs_type(const onnx::NodeProto& node) {
  return is_one_of(node, {"Softmax", "LogSoftmax", "Hardmax", "Clip", "Pad", "Dropout"});
}

onnx::Model upgraded(const onnx::Model& model, const TensorTypes& types) {
  const auto found = model.opsets.find("");
  if (found == model.opsets.end() || found->second >= kPerChannelOpset) return model;
  const int64_t opset = found->second;
  if (!model.functions.empty()) refuse(text("the function {}", model.functions[0].name), opset);
  auto type_of = [&](const onnx::NodeProto& node) {
    return types.contains(node.outputs[0]) ? types.at(node.outputs[0]) : TensorType{};
  };
  Rewrite rewrite(model);
  rewrite.set_opset(kPerChannelOpset);
  for (onnx::NodeProto node : model.graph.nodes) {
    require_unchanged_within(node, opset);
    for (const Move& move : kMoves) {
      if (is_one_of(node, {move.op_type}) && opset < move.opset && node.attribute(move.attribute))
        move_to_input(rewrite, node, move, type_of(node).dtype);
    }
    if (is_one_of(node, {"Softmax", "LogSoftmax", "Hardmax"})) {
      add_row_operator(rewrite, node, type_of(node).rank());
      continue;
    }
    if (is_one_of(node, {"Upsample"}) || (opset < 11 && is_one_of(node, {"Resize"}))) {
      add_resize(rewrite, node, node.op_type == "Resize" && may_pick_fewer(model, node));
      continue;
    }
    if (is_one_of(node, {"Scatter"})) node.op_type = "ScatterElements";
    if (is_one_of(node, {"BatchNormalization"})) rewrite.remove_attribute(node, "spatial");
    rewrite.add(std::move(node));
  }
  return std::move(rewrite).finish();
}

}  // namespace nybble::quantize
