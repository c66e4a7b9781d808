#include "generate/stand_ins.h"

#include <algorithm>

#include "backends/reference/evaluate.h"
#include "ir/builder.h"
#include "ir/guesses.h"
#include "onnx/importer.h"
#include "passes/cache.h"

namespace nybble {
namespace {

bool mentions(const std::string& name, std::string_view word) { return name.find(word) != std::string::npos; }

const onnx::ValueInfo& tokens_of(const onnx::Model& model) {
  for (const char* name : {"input_ids", "inputs_embeds"}) {
    const auto found = std::ranges::find(model.graph.inputs, name, &onnx::ValueInfo::name);
    if (found != model.graph.inputs.end()) return *found;
  }
  fail(ErrorKind::Unsupported, "{}: a decoder needs an input named 'input_ids' or 'inputs_embeds'",
       model.label);
}

Shape declared_shape(const onnx::ValueInfo& input) {
  Shape shape;
  for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis)
    shape.push_back((*input.shape)[axis].size);
  return shape;
}

class StandInMaker {
 public:
  StandInMaker(const onnx::Model& model, const StandInOptions& options)
      : model_(model), options_(options), tokens_(tokens_of(model)), made_{Graph(evaluate_node)} {}

  StandIns import() {
    auto make_input = [&](Graph& graph, const onnx::ValueInfo& input) {
      if (graph.inputs().empty()) add_first_inputs(graph);
      return input.name == tokens_.name ? graph.inputs()[kTokensInput] : stand_in(graph, input);
    };
    try {
      made_.graph =
          onnx::import_model(model_, evaluate_node,
                             {.assume_no_broadcast = !options_.wrong_guesses.contains(kNoBroadcastGuess),
                              .wrong_guesses = options_.wrong_guesses,
                              .make_input = make_input});
    } catch (const onnx::NeedsInput&) {
      fail(ErrorKind::Unsupported, "{}: the graph's form depends on the tokens or their number",
           model_.label);
    }
    return std::move(made_);
  }

 private:
  void add_first_inputs(Graph& graph) {
    Shape shape = {options_.has_batches ? -1 : 1, -1};
    if (tokens_.name == "inputs_embeds")
      shape.push_back(declared_shape(tokens_).size() == 3 ? declared_shape(tokens_)[2] : -1);
    const Dims dims = graph.dims(add_input(graph, tokens_.name, onnx::dtype_of(tokens_.data_type), shape));
    sequences_ = dims[0];
    count_ = dims[1];
    made_.position = graph.count_as_dim(add_input(graph, "position", DType::I64, {1}));
  }

  NodeId stand_in(Graph& graph, const onnx::ValueInfo& input) {
    const DType dtype = onnx::dtype_of(input.data_type);
    const std::string& name = input.name;
    const Shape shape = declared_shape(input);
    if (name == "attention_mask" || name == "decoder_attention_mask")
      return expand(graph, add_scalar(graph, dtype, 1), {sequences_, made_.position + count_});
    if (name == "use_cache_branch")
      return with_rank(graph, add_scalar(graph, dtype, options_.uses_cache ? 1 : 0), 1);
    if (name == "position_ids" && shape.size() == 3)
      return made_.places =
                 graph.add(Input{name, {dtype, {shape[0] > 0 ? shape[0] : 3, sequences_, count_}}}, {});
    if (name == "position_ids" || name == "cache_position") {
      const NodeId first = add_sizes(graph, DType::I64, {}, {made_.position});
      const NodeId positions =
          cast(graph, apply(graph, Opcode::Add, {graph.add(Iota{count_}, {}), first}), dtype);
      return name == "position_ids" ? expand(graph, positions, {sequences_, count_}) : positions;
    }
    if (!shape.empty() && (mentions(name, "encoder") || mentions(name, "cross")))
      return add_context(graph, input, shape);
    if (is_float(dtype) && shape.size() == 4 && shape[kLengthAxis] < 0)
      return add_past(graph, name, dtype, shape);
    const std::optional<std::string> present = present_name(model_, name);
    if (!present || shape.empty() ||
        std::any_of(shape.begin() + 1, shape.end(), [](int64_t size) { return size < 0; })) {
      fail(ErrorKind::Unsupported,
           "a decoder cannot feed input '{}': it knows input_ids, inputs_embeds, attention_mask, "
           "position_ids, an "
           "encoder's outputs, past tensors [batch,heads,length,size] whose length varies, and past states "
           "of a fixed size",
           name);
    }
    Dims dims = to_dims(shape);
    dims[0] = sequences_;
    return made_.states.emplace_back(graph.add(Input{name, {dtype, dims}}, {}), *present).first;
  }

  NodeId add_context(Graph& graph, const onnx::ValueInfo& input, Shape shape) {
    if (options_.has_batches)
      fail(ErrorKind::Unsupported, "an encoder-decoder takes one sequence, so its batch must be 1");
    shape[0] = 1;
    return made_.context.emplace_back(add_input(graph, input.name, onnx::dtype_of(input.data_type), shape));
  }

  NodeId add_past(Graph& graph, const std::string& name, DType dtype, const Shape& declared) {
    const Shape& shape = options_.learned.contains(name) ? options_.learned.at(name) : declared;
    Dims dims = {sequences_, 0, made_.position, 0};
    for (const int axis : {1, 3})
      dims[axis] =
          shape[axis] >= 0 ? shape[axis] : Dim({Symbol::Kind::AxisOfInput, graph.size(), axis}, name);
    return made_.pasts.emplace_back(graph.add(Input{name, {dtype, dims}}, {}));
  }

  const onnx::Model& model_;
  const StandInOptions& options_;
  const onnx::ValueInfo& tokens_;
  Dim sequences_, count_;
  StandIns made_;
};

}  // namespace

StandIns import_with_stand_ins(const onnx::Model& model, const StandInOptions& options) {
  // The decoder slides a window's cache itself, so the file's attention need only append.
  onnx::Model appending = model;
  for (onnx::NodeProto& node : appending.graph.nodes)
    std::erase_if(node.attributes,
                  [](const onnx::Attribute& attribute) { return attribute.name == "sliding_window_cache"; });
  return StandInMaker(appending, options).import();
}

std::optional<std::string> present_name(const onnx::Model& model, const std::string& input) {
  for (const std::string_view past : {"past_key_values", "past"}) {
    if (!input.starts_with(past)) continue;
    std::string name = "present" + input.substr(past.size());
    if (std::ranges::count(model.graph.outputs, name, &onnx::ValueInfo::name) > 0) return name;
  }
  return {};
}

}  // namespace nybble
