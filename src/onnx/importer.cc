#include "onnx/importer.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/cancel.h"
#include "ir/limits.h"
#include "onnx/limits.h"
#include "onnx/lower/subgraph.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxAllPieces = 2'000'000;  // In one graph, since each name of a sequence has its own list.

std::string qualified_name(const std::string& domain, const std::string& op_type,
                           const std::string& overload) {
  const std::string name = domain.empty() ? op_type : text("{}.{}", domain, op_type);
  return overload.empty() ? name : text("{}:{}", name, overload);
}

void collect_operators(const std::vector<NodeProto>& nodes, std::set<std::string>& names) {
  for (const NodeProto& node : nodes) {
    names.insert(qualified_name(node.domain, node.op_type, node.overload));
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) collect_operators(attribute.graph->nodes, names);
    }
  }
}

std::string qualified_name(const FunctionProto& function) {
  return qualified_name(function.domain, function.name, function.overload);
}

[[noreturn]] void refuse_type(std::string_view role, const ValueInfo& info) {
  fail(ErrorKind::Unsupported, "{} '{}' is not a tensor; {}", role, info.name,
       info.piece ? "only Python's Session takes and gives sequences and optionals"
                  : "its type is not declared, or not supported");
}

// Declared shapes are often stale, and no runtime holds a model to them. Types are binding.
void check_declared_type(const Graph& graph, const ValueInfo& info, const Binding& binding) {
  const int64_t declared = (info.piece ? *info.piece : info).data_type;
  if (declared == 0 || !binding.is_present()) return;
  if (info.is_sequence != (binding.tensor == kAbsent)) {
    fail(ErrorKind::InvalidModel, "'{}' is {}a sequence, but the file declares otherwise", info.name,
         info.is_sequence ? "not " : "");
  }
  if (binding.sequence && binding.sequence->empty()) return;
  const DType dtype = binding.sequence ? binding.sequence->back().dtype()
                                       : graph.dtype(info.is_sequence ? binding.stacked : binding.tensor);
  if (dtype != dtype_of(declared)) {
    fail(ErrorKind::InvalidModel, "'{}' is {}, but the file declares {}", info.name, name_of(dtype),
         name_of(dtype_of(declared)));
  }
}

// The names that a graph, a branch or a function's body can read.
struct Scope {
  Graph* graph = nullptr;
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  const NodeProto* call = nullptr;  // Whose attributes a function's body refers to.
  int depth = 0;
  Subgraph* body = nullptr;  // Set where the outer scope's names are of another graph.
  std::unordered_map<std::string, Binding> names;
  int64_t pieces = 0;  // In the sequences among them.
  std::unordered_map<std::string_view, const ValueInfo*> declared;

  Binding find(const std::string& name) const {
    if (name.empty()) return {};
    if (const auto found = names.find(name); found != names.end()) return found->second;
    if (outer == nullptr) fail(ErrorKind::InvalidModel, "nothing in the model provides tensor '{}'", name);
    return body != nullptr ? body->capture(outer->find(name), name) : outer->find(name);
  }
};

class Importer {
 public:
  Importer(const Model& model, NodeEvaluator evaluator, const ImportOptions& options)
      : model_(model),
        options_(options),
        graph_(evaluator, options.assume_no_broadcast, options.wrong_guesses) {
    for (const FunctionProto& function : model.functions) functions_[qualified_name(function)] = &function;
  }

  Graph run() {
    Scope scope{.graph = &graph_, .opsets = &model_.opsets};
    scope.names.reserve(model_.graph.nodes.size() + model_.graph.initializers.size());
    enter(model_.graph, scope);
    for (const ValueInfo& input : model_.graph.inputs) {
      if (!scope.names.contains(input.name) || options_.shapes.contains(input.name))
        scope.names[input.name] = is_container(input) ? add_pieces(input) : Binding{add_graph_input(input)};
    }
    for (const NodeProto& node : model_.graph.nodes) graph_.add_origin({node.label(), node.op_type});
    for (size_t position : execution_order(model_.graph.nodes)) {
      graph_.set_origin(static_cast<int32_t>(position));
      lower_node(model_.graph.nodes[position], scope);
    }
    if (model_.graph.outputs.empty()) fail(ErrorKind::InvalidModel, "the graph has no outputs");
    for (const ValueInfo& output : model_.graph.outputs) add_graph_output(output, scope.find(output.name));
    graph_.remove_unused();
    return std::move(graph_);
  }

 private:
  bool is_container(const ValueInfo& info) const { return info.piece && options_.lengths; }

  void add_graph_output(const ValueInfo& output, const Binding& binding) {
    check_declared_type(graph_, output, binding);
    if (is_container(output)) return add_container_output(graph_, output, binding);
    if (binding.tensor == kAbsent) refuse_type("output", output);
    graph_.add_output(output.name, binding.tensor);
  }

  Binding add_pieces(const ValueInfo& input) {
    const auto length = options_.lengths->find(input.name);
    if (length == options_.lengths->end()) return {.is_nothing = true};
    std::vector<Value> pieces;
    for (int64_t i = 0; i < length->second; ++i)
      pieces.emplace_back(graph_, add_graph_input({piece_name(input.name, i), input.piece->data_type}));
    return input.is_sequence ? Binding{.sequence = pieces} : Binding{pieces.at(0).id()};
  }

  static void enter(const GraphProto& proto, Scope& scope) {
    for (const auto* infos : {&proto.value_infos, &proto.outputs}) {
      for (const ValueInfo& info : *infos) scope.declared[info.name] = &info;
    }
    for (const TensorProto& tensor : proto.initializers)
      scope.names[tensor.name] = {add_stored_tensor(*scope.graph, tensor)};
  }

  NodeId add_graph_input(const ValueInfo& input) {
    if (input.data_type == 0) refuse_type("input", input);
    if (options_.make_input) return options_.make_input(graph_, input);
    if (const auto value = options_.values.find(input.name); value != options_.values.end())
      return add_constant(graph_, value->second);
    Shape shape;
    if (const auto given = options_.shapes.find(input.name); given != options_.shapes.end()) {
      shape = given->second;
    } else if (input.shape) {
      for (const Dimension& dimension : *input.shape) shape.push_back(dimension.size);
    } else {
      throw NeedsInput(input.name, NeedsInput::Part::Rank);
    }
    try {
      return add_input(graph_, input.name, dtype_of(input.data_type), shape);
    } catch (const Error& error) {
      throw error.within(text("input '{}'", input.name));
    }
  }

  void lower_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    if (scope.depth > kMaxNesting)
      fail(ErrorKind::Unsupported, "functions are nested more than {} deep", kMaxNesting);
    for (size_t position : execution_order(nodes)) {
      const NodeProto& node = nodes[position];
      if (scope.body != nullptr)
        scope.graph->set_origin(scope.graph->add_origin({node.label(), node.op_type}));
      lower_node(with_references_resolved(node, scope), scope);
    }
  }

  static NodeProto with_references_resolved(NodeProto node, const Scope& scope) {
    for (Attribute& attribute : node.attributes) {
      if (attribute.reference.empty() || scope.call == nullptr) continue;
      const Attribute* given = scope.call->attribute(attribute.reference);
      if (given == nullptr) continue;
      const std::string name = attribute.name;
      attribute = *given;
      attribute.name = name;
    }
    if (scope.call != nullptr)
      std::erase_if(node.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); });
    return node;
  }

  void lower_node(const NodeProto& node, Scope& scope) try {
    throw_if_cancelled();
    if (++lowered_ > kMaxNodes) fail(ErrorKind::Unsupported, "the graph has over {} nodes", kMaxNodes);
    std::vector<Binding> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(scope.find(name));
    const auto opset = scope.opsets->find(node.domain);
    if (opset == scope.opsets->end() && node.domain.empty())
      fail(ErrorKind::InvalidModel, "the model names no opset for its domain");
    Lowering lowering(*scope.graph, node, opset == scope.opsets->end() ? 1 : opset->second, inputs,
                      [&](const GraphProto& proto, const std::vector<Binding>& arguments, Subgraph* body) {
                        return inline_graph(proto, arguments, scope, body);
                      },
                      {scope.graph != &graph_, options_.has_recurrence});

    const std::string name = qualified_name(node.domain, node.op_type, node.overload);
    if (const auto lower = lowerings().find(name); lower != lowerings().end()) {
      lower->second(lowering);
    } else {
      inline_function(lowering, node, *functions_.at(name), scope.depth + 1);
    }
    lowering.refuse_unread();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!lowering.wants(i)) continue;
      const Binding& result = scope.names[node.outputs[i]] = lowering.result(i);
      if (const auto info = scope.declared.find(node.outputs[i]); info != scope.declared.end())
        check_declared_type(*scope.graph, *info->second, result);
      if (result.sequence) scope.pieces += std::ssize(*result.sequence);
      if (scope.pieces > kMaxAllPieces)
        fail(ErrorKind::Unsupported, "the sequences have over {} tensors in all", kMaxAllPieces);
    }
  } catch (const NeedsInput&) {
    throw;
  } catch (const Error& error) {
    throw error.within(text("node '{}' ({})", node.label(), node.op_type));
  }

  std::vector<Binding> inline_graph(const GraphProto& body, const std::vector<Binding>& arguments,
                                    const Scope& outer, Subgraph* into) {
    if (arguments.size() != body.inputs.size())
      fail(ErrorKind::InvalidModel, "the body takes {} inputs, but is given {}", body.inputs.size(),
           arguments.size());
    Scope scope{into != nullptr ? &into->graph() : outer.graph,
                &outer,
                outer.opsets,
                outer.call,
                outer.depth + 1,
                into};
    enter(body, scope);
    for (size_t i = 0; i < arguments.size(); ++i) scope.names[body.inputs[i].name] = arguments[i];
    lower_nodes(body.nodes, scope);
    std::vector<Binding> results;
    for (const ValueInfo& output : body.outputs) results.push_back(scope.find(output.name));
    return results;
  }

  void inline_function(Lowering& lowering, NodeProto call, const FunctionProto& function, int depth) {
    for (const std::string& name : function.attributes) lowering.ignore({name});
    for (const Attribute& attribute : function.defaults) lowering.ignore({attribute.name});
    call.attributes.insert(call.attributes.end(), function.defaults.begin(), function.defaults.end());
    Scope scope{&lowering.graph(), nullptr, &function.opsets, &call, depth};
    for (size_t i = 0; i < function.inputs.size(); ++i) scope.names[function.inputs[i]] = lowering.binding(i);
    lower_nodes(function.nodes, scope);
    for (size_t i = 0; i < function.outputs.size(); ++i) {
      if (lowering.wants(i)) lowering.bind(i, scope.find(function.outputs[i]));
    }
  }

  const Model& model_;
  const ImportOptions& options_;
  Graph graph_;
  std::unordered_map<std::string, const FunctionProto*> functions_;
  NodeId lowered_ = 0;
};

}  // namespace

const Lowerings& lowerings() {
  static const Lowerings kTable = [] {
    Lowerings table;
    for (auto add : {add_activation_lowerings,    add_arithmetic_lowerings,
                     add_attention_lowerings,     add_control_lowerings,
                     add_conv_lowerings,          add_einsum_lowerings,
                     add_fused_lowerings,         add_grouped_lowerings,
                     add_host_lowerings,          add_indexing_lowerings,
                     add_integer_lowerings,       add_loss_lowerings,
                     add_matmul_lowerings,        add_norm_lowerings,
                     add_pool_lowerings,          add_quantized_lowerings,
                     add_recurrent_lowerings,     add_reduce_lowerings,
                     add_sampling_lowerings,      add_resample_lowerings,
                     add_rotary_lowerings,        add_sequence_lowerings,
                     add_shape_lowerings,         add_signal_lowerings,
                     add_trigonometric_lowerings, add_conv_transpose_lowerings,
                     add_legacy_lowerings,        add_packed_lowerings,
                     add_pad_lowerings,           add_random_lowerings,
                     add_resize_lowerings,        add_expert_lowerings}) {
      add(table);
    }
    return table;
  }();
  return kTable;
}

void check_support(const Model& model) {
  std::set<std::string> names;
  collect_operators(model.graph.nodes, names);
  for (const FunctionProto& function : model.functions) {
    if (!lowerings().contains(qualified_name(function))) collect_operators(function.nodes, names);
  }
  for (const FunctionProto& function : model.functions) names.erase(qualified_name(function));
  std::erase_if(names, [](const std::string& name) { return lowerings().contains(name); });
  if (!names.empty()) {
    fail(ErrorKind::Unsupported, "{}: unsupported operator{}: {}", model.label, names.size() > 1 ? "s" : "",
         join({names.begin(), names.end()}, ", "));
  }
  const auto opset = model.opsets.find("");
  if (opset != model.opsets.end() && (opset->second < kOldestOpset || opset->second > kNewestOpset)) {
    fail(ErrorKind::Unsupported, "{}: opset {} is not supported; nybble reads opsets {} to {}", model.label,
         opset->second, kOldestOpset, kNewestOpset);
  }
}

void check_input_type(const ValueInfo& input) {
  const int64_t data_type = (input.piece ? *input.piece : input).data_type;
  if (data_type == 0 && !input.piece) refuse_type("input", input);
  try {
    dtype_of(data_type);
  } catch (const Error& error) {
    throw error.within(text("input '{}'", input.name));
  }
}

Graph import_model(const Model& model, NodeEvaluator evaluator, const ImportOptions& options) {
  check_support(model);
  try {
    return Importer(model, evaluator, options).run();
  } catch (const NeedsInput&) {
    throw;
  } catch (const Error& error) {
    throw error.within(model.label);
  }
}

}  // namespace nybble::onnx
