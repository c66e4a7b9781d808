#include "quantize/functions.h"

#include <algorithm>

#include "base/cancel.h"
#include "onnx/wire.h"
#include "quantize/rewrite.h"

namespace nybble::quantize {
namespace {

constexpr int kDeepestCall = 100;
constexpr int64_t kMostInlinedNodes = 1 << 20;

// What the names and attribute references of one function's body stand for at one call.
struct Call {
  std::string prefix;  // Empty in the main graph, whose names stay.
  std::map<std::string, std::string> names;
  std::vector<onnx::Attribute> attributes;
  int depth = 0;

  const onnx::Attribute* attribute(const std::string& name) const {
    const auto found = std::ranges::find(attributes, name, &onnx::Attribute::name);
    return found == attributes.end() ? nullptr : &*found;
  }
};

// Has the name and type of `reference` and the value of `given`. The saver adds tensors and graphs.
std::string bound_attribute(std::string_view reference, const onnx::Attribute& given) {
  int64_t type = 0;
  onnx::for_each_field(reference, [&](const onnx::Field& field) {
    if (field.number == 20) type = field.integer();
  });
  if (type < 1 || type > 8)
    fail(ErrorKind::Unsupported, "cannot pass attribute '{}' of type {} into a function", given.name, type);
  const bool is_list = type > 5;
  onnx::Message message;
  message.append(without_fields(reference, {21}));
  for (float value : given.reals) message.real(is_list ? 7 : 2, value);
  for (int64_t value : given.integers) message.integer(is_list ? 8 : 3, value);
  for (const std::string& value : given.strings) message.bytes(is_list ? 9 : 4, value);
  return message.str();
}

class Inliner {
 public:
  explicit Inliner(const onnx::Model& model) : model_(model), rewrite_(model) {}

  onnx::Model run() && {
    Call main;
    for (const onnx::NodeProto& node : model_.graph.nodes) add(node, main);
    rewrite_.model().functions.clear();
    rewrite_.model().wire = rewrite_.keep(without_fields(model_.wire, {7, 25}));  // The graph and functions.
    return std::move(rewrite_).finish();
  }

 private:
  std::string renamed(const std::string& name, Call& call) {
    if (call.prefix.empty() || name.empty()) return name;
    if (!call.names.contains(name)) call.names[name] = rewrite_.fresh_name(call.prefix + name);
    return call.names.at(name);
  }

  template <class Named>
  void rename(Named& named, int name_field, Call& call) {
    if (call.prefix.empty()) return;
    named.name = renamed(named.name, call);
    named.wire = rewrite_.keep(without_fields(named.wire, {static_cast<uint64_t>(name_field)}) +
                               onnx::Message().bytes(name_field, named.name).str());
  }

  std::shared_ptr<const onnx::GraphProto> copy_of(const onnx::GraphProto& body, Call& call) {
    onnx::GraphProto copy = body;
    for (onnx::TensorProto& tensor : copy.initializers) rename(tensor, 8, call);
    for (onnx::ValueInfo& input : copy.inputs) rename(input, 1, call);
    onnx::Message wire;
    wire.append(without_fields(body.wire, {1, 5, 11, 12, 13}));
    for (onnx::ValueInfo& output : copy.outputs) {
      rename(output, 1, call);
      wire.bytes(12, output.wire);
    }
    copy.wire = rewrite_.keep(wire.str());
    return rewrite_.refill(copy, [&] {
      for (const onnx::NodeProto& node : body.nodes) add(node, call);
    });
  }

  void bind_attributes(onnx::NodeProto& node, Call& call) {
    onnx::Message wire;
    if (!node.name.empty()) wire.bytes(3, node.name);
    std::vector<onnx::Attribute> bound;
    size_t position = 0;
    onnx::for_each_field(node.wire, [&](const onnx::Field& field) {
      if (field.number != 5) {
        if (field.number != 3) wire.append(field.whole);
        return;
      }
      const onnx::Attribute& own = node.attributes[position++];
      if (own.reference.empty()) {
        wire.append(field.whole);
        bound.push_back(own);
        if (own.graph) bound.back().graph = copy_of(*own.graph, call);
      } else if (const onnx::Attribute* given = call.attribute(own.reference)) {
        wire.bytes(5, bound_attribute(field.bytes(), *given));
        bound.emplace_back(*given).name = own.name;
      }
    });
    node.attributes = std::move(bound);
    node.wire = rewrite_.keep(wire.str());
  }

  void add(onnx::NodeProto node, Call& call) {
    throw_if_cancelled();
    if (call.depth > kDeepestCall || ++node_count_ > kMostInlinedNodes)
      fail(ErrorKind::Unsupported, "{}: its functions call themselves, or expand too far", model_.label);
    for (std::string& name : node.inputs) name = renamed(name, call);
    for (std::string& name : node.outputs) name = renamed(name, call);
    if (!call.prefix.empty() && !node.name.empty()) node.name = rewrite_.fresh_name(call.prefix + node.name);
    if (!call.prefix.empty() || has_bodies(node)) bind_attributes(node, call);
    const auto callee = std::ranges::find_if(model_.functions, [&](const onnx::FunctionProto& function) {
      return function.name == node.op_type && function.domain == node.domain &&
             function.overload == node.overload;
    });
    callee == model_.functions.end() ? rewrite_.add(std::move(node)) : expand(node, *callee, call.depth + 1);
  }

  void expand(const onnx::NodeProto& node, const onnx::FunctionProto& function, int depth) {
    rewrite_.model().opsets.insert(function.opsets.begin(), function.opsets.end());
    Call call{node.label() + "/", {}, node.attributes, depth};
    call.attributes.insert(call.attributes.end(), function.defaults.begin(), function.defaults.end());
    for (size_t i = 0; i < function.inputs.size(); ++i) call.names[function.inputs[i]] = input_of(node, i);
    std::vector<size_t> passed_on;  // Outputs that are also inputs or earlier outputs.
    for (size_t i = 0; i < std::min(function.outputs.size(), node.outputs.size()); ++i) {
      if (!node.outputs[i].empty() && !call.names.emplace(function.outputs[i], node.outputs[i]).second)
        passed_on.push_back(i);
    }
    for (const onnx::NodeProto& inner : function.nodes) add(inner, call);
    for (size_t i : passed_on)
      rewrite_.add_new({"Identity", {call.names.at(function.outputs[i])}, {node.outputs[i]}});
  }

  const onnx::Model& model_;
  Rewrite rewrite_;
  int64_t node_count_ = 0;
};

}  // namespace

onnx::Model with_functions_inlined(onnx::Model model) {
  const bool has_weights = std::ranges::any_of(model.functions, [](const onnx::FunctionProto& function) {
    return any_node(function.nodes, [](const onnx::NodeProto& node) {
      return is_one_of(node, {"Conv", "MatMul", "Gemm", "Gather"});
    });
  });
  return has_weights ? Inliner(model).run() : std::move(model);
}

}  // namespace nybble::quantize
