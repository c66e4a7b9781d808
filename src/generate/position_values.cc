#include "generate/position_values.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace nybble {
namespace {

constexpr double kHidingBias = -1e4;  // A score that is this much lower has no weight in any float type.

bool is_computed_in_run(const Graph& graph, const Symbol& symbol) {
  return symbol.kind == Symbol::Kind::ElementOfNode &&
         graph[graph.successor(symbol.node)].stage == Stage::Run;
}

bool follows_position(const Graph& graph, const Dims& sizes) {
  return std::ranges::any_of(sizes, [&](const Dim& size) {
    return std::ranges::any_of(size.symbols(), [&](const Symbol& symbol) {
      return symbol.kind != Symbol::Kind::AxisOfInput && !is_computed_in_run(graph, symbol);
    });
  });
}

// Those that a backend reads.
std::vector<NodeId> position_dependent_values(const Graph& graph) {
  std::unordered_set<NodeId> dependent;
  std::vector<NodeId> values;
  for (const NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    auto is_dependent = [&](NodeId operand) { return dependent.contains(operand); };
    if (node.stage != Stage::Shape ||
        !(follows_position(graph, node.sizes()) || std::ranges::any_of(node.operands, is_dependent)))
      continue;
    dependent.insert(id);
    if (std::ranges::any_of(node.users, [&](NodeId user) { return graph[user].stage == Stage::Run; }))
      values.push_back(id);
  }
  return values;
}

Tensor tokens_part(const Tensor& whole, int axis, int64_t first, int64_t count) {
  Shape shape = whole.shape();
  const int64_t all = std::exchange(shape[axis], count);
  Tensor part(whole.dtype(), shape);
  const int64_t token_bytes = element_count(std::span(shape).subspan(axis + 1)) * size_of(whole.dtype());
  for (int64_t line = 0; line < element_count(std::span(shape).first(axis)); ++line) {
    std::copy_n(whole.data() + (line * all + first) * token_bytes, count * token_bytes,
                part.mutable_data() + line * count * token_bytes);
  }
  return part;
}

// Whether `hides` holds of each entry of a mask [1,H,S,T] that lies after its query, at position 0.
template <class Hides>
bool hides_later_keys(const Tensor& grid, int64_t count, const Hides& hides) {
  const int64_t rows = grid.shape()[2], keys = grid.shape()[3];
  if (rows != count || keys < count) return false;
  for (int64_t line = 0; line < grid.size() / keys; ++line) {
    for (int64_t key = line % rows + 1; key < count; ++key) {
      if (!hides(grid.real(line * keys + key))) return false;
    }
  }
  return true;
}

}  // namespace

bool is_shaped_by_data(const Graph& graph) {
  return std::ranges::any_of(graph.element_symbols(),
                             [&](const Symbol& symbol) { return is_computed_in_run(graph, symbol); });
}

NodeId shaped_by_position(const Graph& graph) {
  for (const NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    auto is_shaped = [&](NodeId operand) {
      return operand != kAbsent && follows_position(graph, graph.dims(operand));
    };
    if (node.stage == Stage::Run &&
        (follows_position(graph, node.sizes()) || std::ranges::any_of(node.operands, is_shaped)))
      return id;
  }
  return kAbsent;
}

PositionValues::PositionValues(DecoderGraph& decoder)
    : graph_(decoder.graph), may_be_causal_(!decoder.mixes_tokens) {
  Graph& graph = decoder.graph;
  const std::vector<NodeId> values = position_dependent_values(graph);
  std::vector<GraphOutput> outputs;
  for (const NodeId value : values) outputs.push_back({"", value});
  graph_.set_outputs(outputs);
  constants_ = collect_host_constants(graph_);
  for (const Condition& condition : graph.conditions()) {
    if (follows_position(graph, {condition.a, condition.b})) conditions_.push_back(condition);
  }

  // Only the backends' nodes change over: sizes may still be read from the values themselves.
  std::unordered_map<NodeId, NodeId> inputs;
  for (const NodeId value : values) inputs[value] = add_input_for(decoder, value);
  for (const NodeId id : graph.live_nodes()) {
    if (graph[id].as<Attention>()) note_attention(graph, graph[id], values);
    std::vector<NodeId> operands = graph[id].operands;
    for (NodeId& operand : operands) operand = inputs.contains(operand) ? inputs.at(operand) : operand;
    if (graph[id].stage != Stage::Run || operands == graph[id].operands) continue;
    graph.set_origin(graph[id].origin);
    graph.replace(id, graph.add(graph[id].op, operands));
  }
}

NodeId PositionValues::add_input_for(DecoderGraph& decoder, NodeId id) {
  Graph& graph = decoder.graph;
  TensorType type = graph[id].type;
  Value& value = values_.emplace_back();
  // A first axis of 1 is broadcast over the sequences, so it can hold each one's own.
  bool has_sequences = type.rank() > 0 && (type.dims[0] == decoder.sequences() || type.dims[0] == 1);
  for (const NodeId user : graph[id].users) {
    const Node& reader = graph[user];
    if (reader.stage != Stage::Run) continue;
    value.is_read_by_attention |= reader.as<Attention>() || reader.as<Append>();
    has_sequences =
        has_sequences && reader.type.rank() > 0 && reader.type.dims[0] == decoder.sequences() &&
        (type.dims[0] == decoder.sequences() || reader.as<Elementwise>() || reader.as<Attention>());
  }
  if (decoder.sequences() != 1) {
    if (!has_sequences)
      fail(ErrorKind::Unsupported, "{} takes one position for all sequences, so the batch must be 1",
           graph.describe(graph[id].origin));
    type.dims[0] = decoder.sequences();
  }
  const auto has_tokens = [&](const Dim& size) {
    return follows_input(size, graph.inputs()[kTokensInput], 1);
  };
  const auto axis = std::ranges::find(type.dims, decoder.tokens());
  if (!value.is_read_by_attention && axis != type.dims.end() &&
      std::ranges::count_if(type.dims, has_tokens) == 1)
    value.token_axis = static_cast<int>(axis - type.dims.begin());
  may_be_causal_ &= value.is_read_by_attention || value.token_axis >= 0;
  return graph.add(Input{"", type}, {});
}

void PositionValues::note_attention(const Graph& graph, const Node& node, const std::vector<NodeId>& values) {
  const Attention& op = *node.as<Attention>();
  const NodeId keys = node.operands[kAttentionK];
  const bool attends_to_context =
      !graph[keys].as<Append>() &&
      !follows_input(graph.dims(keys)[kLengthAxis], graph.inputs()[kTokensInput], 1);
  if (op.right_window == 0 || attends_to_context) return;
  auto number_of = [&](int slot) {
    const auto found = std::ranges::find(values, node.operands[slot]);
    return found == values.end() ? std::nullopt : std::optional<size_t>(found - values.begin());
  };
  const Masked masked{op.fill.value_or(-INFINITY) <= kHidingBias ? number_of(kAttentionMask) : std::nullopt,
                      number_of(kAttentionBias)};
  if (masked_.empty() || masked_.back().mask != masked.mask || masked_.back().bias != masked.bias)
    masked_.push_back(masked);
}

std::vector<Tensor> PositionValues::compute(std::span<const Tensor> inputs, int64_t count, int64_t position,
                                            const std::function<bool(size_t)>& is_wanted) const {
  std::vector<Tensor> own(inputs.begin(), inputs.begin() + std::ssize(graph_.inputs()));
  Shape shape = own[kTokensInput].shape();
  shape[0] = 1;
  shape[1] = count;
  own[kTokensInput] = Tensor(own[kTokensInput].dtype(), shape, static_cast<const void*>(nullptr), nullptr);
  own[kPositionInput] = Tensor::of_integers(DType::I64, {1}, {&position, 1});
  HostValues host(graph_, constants_, own, {}, conditions_);
  std::vector<Tensor> values(values_.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (is_wanted(i)) values[i] = host.tensor(graph_.outputs()[i].node);
  }
  return values;
}

PositionValues::Whole PositionValues::whole(std::span<const Tensor> inputs, int64_t count,
                                            int64_t position) const {
  return compute(inputs, count, position, [&](size_t i) { return values_[i].token_axis >= 0; });
}

void PositionValues::fill(std::vector<Tensor>& inputs, std::span<const int64_t> positions, const Whole& whole,
                          int64_t done) const {
  const int64_t count = inputs[kTokensInput].shape()[1];
  const auto is_cut = [&](size_t i) { return !whole.empty() && values_[i].token_axis >= 0; };
  for (size_t sequence = 0; sequence < positions.size(); ++sequence) {
    const std::vector<Tensor> own = compute(inputs, count, positions[sequence], std::not_fn(is_cut));
    for (size_t i = 0; i < own.size(); ++i) {
      Tensor& input = inputs[graph_.inputs().size() + i];
      if (positions.size() == 1) {
        input = is_cut(i) ? tokens_part(whole[i], values_[i].token_axis, done, count) : own[i];
        continue;
      }
      Shape shape = own[i].shape();
      shape[0] = std::ssize(positions);
      if (sequence == 0) input = Tensor(own[i].dtype(), shape);
      std::copy_n(own[i].data(), own[i].byte_size(), input.mutable_data() + sequence * own[i].byte_size());
    }
  }
}

bool PositionValues::is_causal(std::span<const Tensor> inputs, int64_t count) const {
  if (!may_be_causal_ || masked_.empty()) return may_be_causal_;
  const std::vector<Tensor> values =
      compute(inputs, count, 0, [&](size_t i) { return values_[i].is_read_by_attention; });
  return std::ranges::all_of(masked_, [&](const Masked& masked) {
    return (masked.mask && hides_later_keys(values[*masked.mask], count, [](double x) { return x == 0; })) ||
           (masked.bias &&
            hides_later_keys(values[*masked.bias], count, [](double x) { return x <= kHidingBias; }));
  });
}

bool PositionValues::is_prefix_stable(std::span<const Tensor> inputs, int64_t part, int64_t count,
                                      int64_t position) const {
  const Whole alone = whole(inputs, part, position), among = whole(inputs, count, position);
  for (size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].token_axis < 0) continue;
    const Tensor prefix = tokens_part(among[i], values_[i].token_axis, 0, part);
    if (!std::equal(prefix.data(), prefix.data() + prefix.byte_size(), alone[i].data())) return false;
  }
  return true;
}

}  // namespace nybble
