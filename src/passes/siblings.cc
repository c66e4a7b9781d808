// Joins products that share an input, such as those for queries, keys and values, into a wider one.
#include <algorithm>

#include "ir/activation.h"
#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {
namespace {

constexpr size_t kMaxSiblings = 32;
constexpr int64_t kLargestJoined = 128 << 20;  // Bytes. Joining takes a copy, and larger ones gain nothing.
constexpr int64_t kSmallWeights = 4096;        // Elements.

// Whether its readers can take columns of a wider tensor as they lie.
bool is_read_by_strides(const Graph& graph, NodeId id) {
  return !graph[id].users.empty() && std::ranges::all_of(graph[id].users, [&](NodeId user) {
    const Node& node = graph[user];
    if (node.as<Reshape>()) return is_read_by_strides(graph, user);
    return node.as<Copy>() || node.as<Elementwise>() || node.as<Attention>() || node.as<Append>();
  });
}

// A gate's activation moves into the multiplication that follows, which takes one pass anyway.
std::optional<Opcode> gate_activation(const Graph& graph, NodeId id) {
  if (!graph.has_one_use(id) || arguments_of(graph, graph[id].users[0], Opcode::Mul).empty()) return {};
  for (const Opcode opcode : {Opcode::Silu, Opcode::Gelu, Opcode::GeluTanh}) {
    if (activation_of(opcode) == epilogue_of(graph[id].op)->activation) return opcode;
  }
  return {};
}

// Joining weights that another node reads would store them twice.
bool is_unshared(const Graph& graph, NodeId id) {
  for (; graph.has_one_use(id); id = graph[id].operands[0]) {
    if (graph[id].operands.empty()) return true;
  }
  return product(graph.dims(id)).known() <= kSmallWeights;
}

bool can_join(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool is_float_gemm =
      node.as<MatMul>() && node.type.dtype == DType::F32 && graph.rank(node.operands[kGemmWeights]) == 2 &&
      (!is_8bit(graph.dtype(node.operands[kGemmInput])) || node.operands[kGemmInputLevels] != kAbsent);
  return (is_float_gemm || node.as<QuantizedMatMul>()) && graph.is_constant(node.operands[kGemmWeights]) &&
         is_unshared(graph, node.operands[kGemmWeights]) && node.operands[kGemmResidual] == kAbsent &&
         is_read_by_strides(graph, id) &&
         (epilogue_of(node.op)->activation == Activation::None || gate_activation(graph, id));
}

bool are_alike(const Graph& graph, const Node& a, const Node& b) {
  if (a.op.index() != b.op.index() || a.operands[kGemmInput] != b.operands[kGemmInput]) return false;
  if (*floats_of(a.op) != *floats_of(b.op) || a.operands[kGemmInputLevels] != b.operands[kGemmInputLevels] ||
      graph.dtype(a.operands[kGemmWeights]) != graph.dtype(b.operands[kGemmWeights]))
    return false;
  if (const auto* matmul = a.as<MatMul>())
    return matmul->transposed_weights == b.as<MatMul>()->transposed_weights;
  auto form = [&](const Node& node) {
    const QuantizedMatMul& op = *node.as<QuantizedMatMul>();
    const NodeId zero_points = node.operands[kGemmZeroPoints];
    return std::tuple(op.bits, op.group_size, op.allow_int8_input,
                      zero_points == kAbsent ? std::nullopt : std::optional(graph.dtype(zero_points)));
  };
  return form(a) == form(b);
}

NodeId add_joined(Graph& graph, const std::vector<NodeId>& products) {
  const Node& first = graph[products[0]];
  std::vector<NodeId> operands = first.operands;
  for (const int slot : {kGemmWeights, kGemmScale, kGemmBias, kGemmZeroPoints, kGemmGroupScales}) {
    if (std::ranges::all_of(products, [&](NodeId id) { return graph[id].operands[slot] == kAbsent; }))
      continue;
    std::vector<NodeId> parts;
    for (const NodeId id : products) {
      const NodeId part = graph[id].operands[slot];
      const NodeId neutral =
          add_scalar(graph, slot == kGemmZeroPoints ? DType::I32 : DType::F32, slot == kGemmScale ? 1 : 0);
      parts.push_back(part != kAbsent ? part : expand(graph, neutral, {graph.dims(id).back()}));
    }
    const bool by_column =
        slot == kGemmWeights && first.as<MatMul>() && !first.as<MatMul>()->transposed_weights;
    operands[slot] = graph.add(Concat{by_column ? 1 : 0}, parts);
  }
  Op op = first.op;
  *epilogue_of(op) = {};
  return graph.add(std::move(op), operands);
}

}  // namespace

NodeId join_sibling_gemms(Graph& graph, NodeId id, const Target& target) {
  if (!can_join(graph, id)) return kAbsent;
  const std::vector<NodeId>& readers = graph[graph[id].operands[kGemmInput]].users;
  if (readers.size() > kMaxSiblings) return kAbsent;
  auto weight_bytes = [&](NodeId product) {
    const TensorType& weights = graph[graph[product].operands[kGemmWeights]].type;
    return *nybble::product(weights.dims).known() * size_of(weights.dtype);
  };
  std::vector<NodeId> products = {id};
  int64_t bytes = weight_bytes(id);
  for (const NodeId other : readers) {
    if (std::ranges::count(products, other) > 0 || !can_join(graph, other) ||
        !are_alike(graph, graph[id], graph[other]) ||
        bytes + weight_bytes(other) > std::min(target.largest_tensor, kLargestJoined))
      continue;
    products.push_back(other);
    bytes += weight_bytes(other);
  }
  if (products.size() == 1) return kAbsent;

  const NodeId joined = add_joined(graph, products);
  NodeId own_part = kAbsent;
  Dim column = 0;
  for (const NodeId product : products) {
    graph.set_origin(graph[product].origin);
    const Dim width = graph.dims(product).back();
    NodeId part = slice(graph, joined, graph.rank(joined) - 1, std::exchange(column, column + width), width);
    if (const auto activation = gate_activation(graph, product)) part = apply(graph, *activation, {part});
    product == id ? static_cast<void>(own_part = part) : graph.replace(product, part);
  }
  return own_part;
}

}  // namespace nybble
