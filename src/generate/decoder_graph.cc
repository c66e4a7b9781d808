#include "generate/decoder_graph.h"

#include <algorithm>
#include <map>

#include "backends/reference/evaluate.h"
#include "ir/builder.h"
#include "onnx/importer.h"
#include "passes/cache.h"
#include "passes/passes.h"

namespace nybble {
namespace {

constexpr std::string_view kTokensName = "input_ids";

using PastShapes = std::map<std::string, Shape>;

const Dim& token_count(const Graph& graph) { return graph.dims(graph.inputs()[kTokensInput])[1]; }
const Dim& position_of(const Graph& graph) { return graph.dims(graph.inputs()[kPositionInput])[0]; }

std::span<const NodeId> pasts_of(const Graph& graph) {
  return std::span(graph.inputs()).subspan(kPositionInput + 1);
}

// What a caller of the model would feed, in terms of the tokens and their position.
NodeId stand_in(Graph& graph, const onnx::ValueInfo& input, const PastShapes& learned) {
  const DType dtype = onnx::dtype_of(input.data_type);
  const Dim count = token_count(graph);
  const Dim position = position_of(graph);
  if (input.name == kTokensName) return graph.inputs()[kTokensInput];
  if (input.name == "attention_mask")
    return expand(graph, add_scalar(graph, dtype, 1), {1, position + count});
  if (input.name == "use_cache_branch") return with_rank(graph, add_scalar(graph, dtype, 1), 1);
  if (input.name == "position_ids" || input.name == "cache_position") {
    const NodeId positions =
        apply(graph, Opcode::Add, {graph.add(Iota{count}, {}), add_sizes(graph, DType::I64, {}, {position})});
    return with_rank(graph, cast(graph, positions, dtype), input.name == "position_ids" ? 2 : 1);
  }
  if (!is_float(dtype) || !input.shape || input.shape->size() != 4 || (*input.shape)[kLengthAxis].size >= 0) {
    fail(ErrorKind::Unsupported,
         "a decoder cannot feed input '{}': it knows input_ids, attention_mask, position_ids, and past "
         "tensors "
         "[batch,heads,length,size] whose length varies",
         input.name);
  }
  Dims dims = {1, 0, position, 0};
  for (const int axis : {1, 3}) {
    const int64_t size =
        learned.contains(input.name) ? learned.at(input.name)[axis] : (*input.shape)[axis].size;
    dims[axis] = size >= 0 ? size : Dim({Symbol::Kind::AxisOfInput, graph.size(), axis}, input.name);
  }
  return graph.add(Input{input.name, {dtype, dims}}, {});
}

Graph import_with_stand_ins(const onnx::Model& model, const PastShapes& learned) {
  const auto tokens = std::ranges::find(model.graph.inputs, kTokensName, &onnx::ValueInfo::name);
  if (tokens == model.graph.inputs.end())
    fail(ErrorKind::Unsupported, "{}: a decoder needs an input named '{}'", model.label, kTokensName);
  auto make_input = [&](Graph& graph, const onnx::ValueInfo& input) {
    if (graph.inputs().empty()) {
      add_input(graph, tokens->name, onnx::dtype_of(tokens->data_type), {1, -1});
      add_input(graph, "position", DType::U8, {-1, 0});
    }
    return stand_in(graph, input, learned);
  };
  try {
    return onnx::import_model(model, evaluate_node, {.make_input = make_input});
  } catch (const onnx::NeedsInput&) {
    fail(ErrorKind::Unsupported, "{}: the graph's form depends on the tokens or their number", model.label);
  }
}

// The output that is `past` followed by new rows, and so is the past of the next step.
NodeId present_of(const Graph& graph, NodeId past) {
  const std::vector<NodeId>& users = graph[past].users;
  if (users.size() != 1 || new_rows_of(graph, users[0]) == kAbsent || !graph.is_output(users[0])) {
    fail(ErrorKind::Unsupported,
         "a decoder needs each past tensor to come back as an output with rows appended, but '{}' does not",
         graph[past].as<Input>()->name);
  }
  return users[0];
}

// Some files leave the heads or their size open, but the new rows have them.
PastShapes open_shapes(const Graph& graph) {
  PastShapes shapes;
  for (const NodeId past : pasts_of(graph)) {
    const Dims& rows = graph.dims(new_rows_of(graph, present_of(graph, past)));
    const std::string& name = graph[past].as<Input>()->name;
    if (!rows[1].known() || !rows[3].known())
      fail(ErrorKind::Unsupported, "the heads of '{}' vary in number or size", name);
    if (!graph.dims(past)[1].known() || !graph.dims(past)[3].known())
      shapes[name] = {1, *rows[1].known(), -1, *rows[3].known()};
  }
  return shapes;
}

NodeId logits_of(Graph& graph, bool all_logits) {
  const auto named = std::ranges::find(graph.outputs(), "logits", &GraphOutput::name);
  const auto [name, id] = named == graph.outputs().end() ? graph.outputs()[0] : *named;
  graph.set_origin(graph[id].origin);
  const NodeId logits = graph.rank(id) == 2 ? with_rank(graph, id, 3) : id;
  const Dims& dims = graph.dims(logits);
  if (dims.size() != 3 || dims[0] != 1 || !dims[2].known() || !is_float(graph.dtype(id)))
    fail(ErrorKind::Unsupported, "output '{}' is {}, which cannot be logits", name,
         to_string(graph[id].type));
  if (all_logits && dims[1] != token_count(graph))
    fail(ErrorKind::Unsupported, "output '{}' does not have logits for every token", name);
  return cast(graph, logits, DType::F32);
}

// Computes only the last row of [1,rows,columns], from as far back as rows are independent.
NodeId last_row(Graph& graph, NodeId id, int depth_left = 8) {
  const Node& node = graph[id];
  if (node.type.dims[1] == 1) return id;
  const bool is_gemm =
      (node.as<MatMul>() && graph.rank(node.operands[kGemmWeights]) == 2) || node.as<QuantizedMatMul>();
  graph.set_origin(node.origin);
  if (depth_left == 0 || node.users.size() > 1 || node.stage != Stage::Run ||
      !(is_gemm || node.as<Norm>() || node.as<Elementwise>())) {
    return slice(graph, id, 1, node.type.dims[1] - 1, 1);
  }
  std::vector<NodeId> operands = node.operands;
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const bool has_rows = node.as<Elementwise>() || slot == 0 || slot == kGemmResidual;
    if (has_rows && operands[slot] != kAbsent)
      operands[slot] = last_row(graph, operands[slot], depth_left - 1);
  }
  graph.set_origin(node.origin);
  return graph.add(node.op, operands);
}

}  // namespace

Graph import_decoder(const onnx::Model& model, int64_t capacity, bool all_logits) {
  Graph graph = import_with_stand_ins(model, {});
  try {
    if (pasts_of(graph).empty())
      fail(ErrorKind::Unsupported, "a decoder needs past and present tensors, and this model has none");
    if (const PastShapes shapes = open_shapes(graph); !shapes.empty())
      graph = import_with_stand_ins(model, shapes);
    graph.set_outputs({{"logits", logits_of(graph, all_logits)}});
    optimize(graph);
    keep_caches_in_place(graph, pasts_of(graph), position_of(graph), capacity);
    if (!all_logits) graph.set_outputs({{"logits", last_row(graph, graph.outputs()[0].node)}});
  } catch (const Error& error) {
    throw error.within(model.label);
  }
  return graph;
}

}  // namespace nybble
