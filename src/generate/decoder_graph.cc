#include "generate/decoder_graph.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "passes/exact_halves.h"
#include "passes/passes.h"

namespace nybble {
namespace {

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
std::map<std::string, Shape> open_shapes(const StandIns& model) {
  const Graph& graph = model.graph;
  std::map<std::string, Shape> shapes;
  for (const NodeId past : model.pasts) {
    const Dims& rows = graph.dims(new_rows_of(graph, present_of(graph, past)));
    const std::string& name = graph[past].as<Input>()->name;
    if (!rows[1].known() || !rows[3].known())
      fail(ErrorKind::Unsupported, "the heads of '{}' vary in number or size", name);
    if (!graph.dims(past)[1].known() || !graph.dims(past)[3].known())
      shapes[name] = {1, *rows[1].known(), -1, *rows[3].known()};
  }
  return shapes;
}

NodeId logits_of(StandIns& model, bool all_logits) {
  Graph& graph = model.graph;
  const auto named = std::ranges::find(graph.outputs(), "logits", &GraphOutput::name);
  const auto [name, id] = named == graph.outputs().end() ? graph.outputs()[0] : *named;
  graph.set_origin(graph[id].origin);
  const NodeId logits = graph.rank(id) == 2 && model.sequences() == 1 ? with_rank(graph, id, 3) : id;
  const Dims& dims = graph.dims(logits);
  if (dims.size() != 3 || dims[0] != model.sequences() || !dims[2].known() || !is_float(graph.dtype(id)))
    fail(ErrorKind::Unsupported, "output '{}' is {}, which cannot be logits", name,
         to_string(graph[id].type));
  if (all_logits && dims[1] != model.tokens())
    fail(ErrorKind::Unsupported, "output '{}' does not have logits for every token", name);
  return cast(graph, logits, DType::F32);
}

// Computes only the last row of [B,rows,columns], from as far back as rows are independent.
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

// Whether the node gives a token something of the others in its run, as a dynamic quantizer's range does.
bool mixes_tokens(const Graph& graph, const Node& node) {
  auto has_tokens = [&](NodeId id, int begin, int end) {
    return std::any_of(graph.dims(id).begin() + begin, graph.dims(id).begin() + end,
                       [&](const Dim& size) { return follows_input(size, graph.inputs()[kTokensInput], 1); });
  };
  if (node.stage != Stage::Run || node.operands.empty()) return false;
  const NodeId x = node.operands[0];
  const int rank = graph.rank(x);
  if (const auto* op = node.as<Reduce>()) return has_tokens(x, op->begin, op->end);
  if (const auto* op = node.as<Scan>()) return has_tokens(x, op->axis, op->axis + 1);
  if (node.as<Softmax>() || node.as<Norm>() || node.as<TopK>() || node.as<MatMul>())
    return has_tokens(x, rank - 1, rank);
  const auto* chain = node.as<ConvChain>();
  const bool sees_all = node.as<DynamicLevels>() || node.as<HostFunction>() || node.as<Control>() ||
                        node.as<Pool>() ||
                        (chain != nullptr && (chain->pools || chain->has(ConvChain::kExcite))) ||
                        node.as<Fourier>() || node.as<GroupNorm>();
  return sees_all && std::ranges::any_of(node.operands, [&](NodeId id) {
           return id != kAbsent && has_tokens(id, 0, graph.rank(id));
         });
}

NodeId output_named(const Graph& graph, const std::string& name) {
  return std::ranges::find(graph.outputs(), name, &GraphOutput::name)->node;
}

void keep_state_in_place(DecoderGraph& decoder, const DecoderOptions& options) {
  Graph& graph = decoder.graph;
  bool is_causal = true;
  for (const NodeId id : graph.live_nodes()) {
    decoder.mixes_tokens |= mixes_tokens(graph, graph[id]);
    if (const auto* attention = graph[id].as<Attention>()) is_causal &= attention->right_window == 0;
  }
  CacheOptions cache{decoder.position, options.cache_type};
  if (is_causal && !decoder.mixes_tokens) cache.slides_past = options.max_length.value_or(kUsualLength);
  const bool is_wide =
      std::ranges::all_of(decoder.pasts, [&](NodeId past) { return graph.dtype(past) == DType::F32; });
  if (!cache.dtype && is_wide && options.precision == Precision::Fast) cache.dtype = DType::F16;
  decoder.caches = keep_caches_in_place(graph, decoder.pasts, cache);
}

void add_sampling(DecoderGraph& decoder, bool all_logits) {
  Graph& graph = decoder.graph;
  std::vector<GraphOutput> outputs = graph.outputs();
  NodeId& logits = outputs[kLogitsOutput].node;
  if (!all_logits) logits = last_row(graph, logits);
  graph.set_origin(-1);
  decoder.settings = add_input(graph, "settings", DType::F32, {-1, kSampleFields});
  const Dim rows = graph.dims(decoder.settings)[0];
  const Dim words({Symbol::Kind::AxisOfInput, graph.size(), 1}, "words");
  decoder.penalised = graph.add(Input{"penalised", {DType::U32, {rows, words}}}, {});
  const Dims dims = graph.dims(logits);
  const NodeId last =
      reshape(graph, slice(graph, slice(graph, logits, 0, 0, rows), 1, dims[1] - 1, 1), {rows, dims[2]});
  outputs.insert(outputs.begin() + kChoiceOutput,
                 {"choice", graph.add(Sample{}, {last, decoder.settings, decoder.penalised})});
  graph.set_outputs(outputs);
}

}  // namespace

bool follows_input(const Dim& size, NodeId input, int64_t axis) {
  return std::ranges::any_of(
      size.symbols(), [&](const Symbol& symbol) { return symbol.node == input && symbol.index == axis; });
}

DecoderGraph import_decoder(const onnx::Model& model, const DecoderOptions& options, const Target& target,
                            const GuessNumbers& wrong_guesses) {
  StandInOptions assumed{.has_batches = options.batch > 1, .wrong_guesses = wrong_guesses};
  DecoderGraph decoder{import_with_stand_ins(model, assumed)};
  Graph& graph = decoder.graph;
  try {
    if (decoder.pasts.empty() && decoder.states.empty())
      fail(ErrorKind::Unsupported, "a decoder needs past and present tensors, and this model has none");
    assumed.learned = open_shapes(decoder);
    if (!assumed.learned.empty()) decoder = {import_with_stand_ins(model, assumed)};
    std::vector<GraphOutput> outputs = {{"logits", logits_of(decoder, options.all_logits)}};
    for (const auto& [state, name] : decoder.states) outputs.push_back({name, output_named(graph, name)});
    graph.set_outputs(outputs);
    if (target.widens_weights) halve_exact_weights(graph);
    fuse(graph, target, ShapeWork::OnHost);
    keep_state_in_place(decoder, options);
    add_sampling(decoder, options.all_logits);
  } catch (const Error& error) {
    throw error.within(model.label);
  }
  return decoder;
}

}  // namespace nybble
