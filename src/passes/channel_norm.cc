#include "passes/channel_norm.h"

#include <algorithm>

#include "ir/channel_norm.h"
#include "passes/magnitudes.h"
#include "passes/match.h"

namespace nybble {
namespace {

constexpr int kScale = 1;
constexpr int kBias = 2;

// Whether `id` is a norm that only the node being rewritten reads, and that has no activation yet.
bool is_open_norm(const Graph& graph, NodeId id, size_t uses = 1) {
  if (id == kAbsent || graph[id].stage != Stage::Run || !normalizes(graph[id].op)) return false;
  return !graph.is_output(id) && graph[id].users.size() == uses &&
         channel_norm_of(graph[id].op)->activation == Activation::None;
}

bool is_filled_with(const Graph& graph, NodeId id, double value) {
  if (!graph.is_constant(id)) return false;
  const Tensor values = graph.constant(id);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.real(i) != value) return false;
  }
  return true;
}

// The activation that `id` is, and its argument.
std::pair<Activation, NodeId> activation_of_norm(const Graph& graph, NodeId id) {
  if (const NodeId x = first_argument(graph, id, Silu); is_open_norm(graph, x)) return {Activation::Silu, x};
  if (const NodeId x = without_scalar(graph, id, Max, 0); is_open_norm(graph, x))
    return {Activation::Clamp, x};
  // In 16-bit floats, no earlier rule has recognised this.
  const auto factors = arguments_of(graph, id, Mul);
  for (size_t i = 0; i < factors.size(); ++i) {
    const NodeId gate = factors[1 - i];
    if (first_argument(graph, gate, Sigmoid) == factors[i] && graph.has_one_use(gate) &&
        is_open_norm(graph, factors[i], 2))
      return {Activation::Silu, factors[i]};
  }
  return {Activation::None, kAbsent};
}

// `operand` as a vector over the norm's channels, unless it varies along another axis.
NodeId by_channel(Graph& graph, const Node& norm, NodeId operand) {
  const int axis = channel_axis(*channel_norm_of(norm.op), norm.type.rank());
  const Dim& channels = norm.type.dims[axis];
  const Dims& dims = graph.dims(operand);
  if (product(dims) != dims[axis] || (dims[axis] != 1 && dims[axis] != channels)) return kAbsent;
  return expand(graph, cast(graph, reshape(graph, operand, {dims[axis]}), parameter_dtype(norm.type.dtype)),
                {channels});
}

// Whether `vector` may be merged into the scale and the bias that the norm has.
bool can_take_in(const Graph& graph, const Node& norm, Opcode opcode, NodeId vector) {
  const NodeId scale = norm.operands[kScale], bias = norm.operands[kBias];
  if (opcode == Add) return bias == kAbsent || can_merge_terms(magnitudes_of(graph, bias));
  return std::ranges::all_of(std::array{scale, bias}, [&](NodeId old) {
    return old == kAbsent || can_merge_factors(magnitudes_of(graph, old), magnitudes_of(graph, vector));
  });
}

}  // namespace

// In inference it is only arithmetic, which can join the product or the chain that computes its input.
NodeId spell_out_batch_norm(Graph& graph, NodeId id) {
  const auto* op = graph[id].as<BatchNorm>();
  if (op == nullptr || op->mode != BatchNormMode::Inference) return kAbsent;
  NodeId source = graph[id].operands[0];
  while (graph[source].as<Copy>() || graph[source].as<Reshape>()) source = graph[source].operands[0];
  return graph[source].as<Input>() ? kAbsent : decompose_channel_norm(graph, graph[id]);
}

// Exporters reshape groups to channels, take an InstanceNorm, and reshape back.
NodeId match_group_norm(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.as<Reshape>() || node.type.rank() < 2 || !is_open_norm(graph, node.operands[0])) return kAbsent;
  const Node& norm = graph[node.operands[0]];
  const auto* op = norm.as<GroupNorm>();
  const Node& grouped = graph[norm.operands[0]];
  if (op == nullptr || op->channels_last || norm.type.dims[1] != op->groups || !grouped.as<Reshape>())
    return kAbsent;
  const Dims& dims = node.type.dims;
  const auto channels = dims[1].known();
  const bool only_flattens = node.type.rank() == 2 && graph.dims(grouped.operands[0]) != dims;
  if (only_flattens || dims[0] != norm.type.dims[0] || !channels || *channels == 0 ||
      *channels % op->groups != 0)
    return kAbsent;

  std::vector<NodeId> operands = {reshape(graph, norm.operands[0], dims), kAbsent, kAbsent};
  for (auto [slot, neutral] : {std::pair{kScale, 1}, {kBias, 0}}) {
    const NodeId parameter = norm.operands[slot];
    if (parameter != kAbsent && !is_filled_with(graph, parameter, neutral))
      operands[slot] = repeat_for_channels(graph, parameter, *channels);
  }
  return graph.add(*op, operands);
}

NodeId fold_into_channel_norm(Graph& graph, NodeId id) {
  if (const auto [activation, x] = activation_of_norm(graph, id); x != kAbsent) {
    Op op = graph[x].op;
    channel_norm_of(op)->activation = activation;
    return graph.add(std::move(op), graph[x].operands);
  }
  for (Opcode opcode : {Mul, Add}) {
    const auto arguments = arguments_of(graph, id, opcode);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!is_open_norm(graph, arguments[i])) continue;
      const Node& norm = graph[arguments[i]];
      const NodeId vector = by_channel(graph, norm, arguments[1 - i]);
      if (vector == kAbsent || !can_take_in(graph, norm, opcode, vector)) continue;
      std::vector<NodeId> operands = norm.operands;
      if (opcode == Mul && operands[kBias] != kAbsent)
        operands[kBias] = apply(graph, Mul, {operands[kBias], vector});
      NodeId& target = operands[opcode == Mul ? kScale : kBias];
      target = target == kAbsent ? vector : apply(graph, opcode, {target, vector});
      return graph.add(norm.op, operands);
    }
  }
  return kAbsent;
}

// Moves a channels-first view from a norm's input to its result, where the next one may cancel it.
NodeId norm_channels_last(Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const ChannelNorm* norm = channel_norm_of(node.op);
  if (norm == nullptr || norm->channels_last || node.stage != Stage::Run) return kAbsent;
  const Dims& dims = graph.dims(node.operands[0]);
  const int rank = static_cast<int>(dims.size());
  // Attention blocks flatten the positions first.
  const Node& input = graph[node.operands[0]];
  const NodeId viewed = input.as<Reshape>() ? input.operands[0] : node.operands[0];
  if (!graph[viewed].as<Copy>() || rank < 3 || graph.rank(viewed) < 3 ||
      !std::equal(dims.begin(), dims.begin() + 2, graph.dims(viewed).begin()))
    return kAbsent;
  const NodeId last = move_axis(graph, viewed, 1, graph.rank(viewed) - 1);
  if (const auto* copy = graph[last].as<Copy>();
      copy != nullptr && !std::ranges::is_sorted(copy->axes, {}, &Copy::Axis::source))
    return kAbsent;

  Dims moved = dims;
  std::rotate(moved.begin() + 1, moved.begin() + 2, moved.end());
  std::vector<NodeId> operands = node.operands;
  operands[0] = reshape(graph, last, moved);
  Op op = node.op;
  channel_norm_of(op)->channels_last = true;
  const NodeId result = graph.add(std::move(op), operands);
  return normalizes(node.op) ? move_axis(graph, result, rank - 1, 1) : result;
}

}  // namespace nybble
