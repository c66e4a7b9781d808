#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/cancel.h"
#include "base/error.h"
#include "ir/infer.h"
#include "ir/size_folding.h"

namespace nybble {
namespace {

constexpr int64_t kLargestKeptConstant = 4096;  // Elements.

Stage stage_of(const Graph& graph, const Node& node) {
  // The host evaluator is too slow for products, so they go to a backend whatever their operands.
  if (node.as<Input>() || node.as<Attention>() || epilogue_of(node.op) != nullptr) return Stage::Run;
  if (node.as<HostFunction>() && node.as<HostFunction>()->is_random) return Stage::Run;
  if (node.as<Control>() || node.as<Append>()) return Stage::Run;
  Stage stage = known_shape(node.sizes()) ? Stage::Constant : Stage::Shape;
  for (NodeId operand : node.operands) {
    if (operand != kAbsent) stage = std::max(stage, graph[operand].stage);
  }
  return stage;
}

}  // namespace

Dims Node::sizes() const {
  Dims all = type.dims;
  if (const auto* value = as<ShapeValue>()) all.insert(all.end(), value->values.begin(), value->values.end());
  if (const auto* copy = as<Copy>()) {
    for (const Copy::Axis& axis : copy->axes) all.insert(all.end(), {axis.start, axis.step});
  }
  return all;
}

bool Condition::holds(int64_t a_value, int64_t b_value) const {
  return kind == Kind::AtMost ? a_value <= b_value : a_value == b_value;
}

std::string Condition::complaint(int64_t a_value, int64_t b_value) const {
  if (kind == Kind::AtMost) return text("{} is {}, but must be at least {}", subject, b_value, a_value);
  return text("{} differ: {} and {}", subject, a_value, b_value);
}

Tensor Graph::constant(NodeId id) const {
  if (nodes_[id].value) return *nodes_[id].value;
  if (!is_constant(id)) fail(ErrorKind::Internal, "node {} is not a constant", id);
  const std::vector<NodeId> order =
      ancestors({&id, 1}, [&](NodeId other) { return nodes_[other].value.has_value(); });
  std::unordered_map<NodeId, int> uses_left;
  for (NodeId step : order) {
    for (NodeId operand : (*this)[step].operands) ++uses_left[operand];
  }
  std::unordered_map<NodeId, Tensor> values;
  DimEvaluator no_symbols({});
  for (NodeId step : order) {
    throw_if_cancelled();
    if (nodes_[step].value) {
      values[step] = *nodes_[step].value;
      continue;
    }
    std::vector<Tensor> operands;
    for (NodeId operand : (*this)[step].operands) {
      operands.push_back(values[operand]);
      if (--uses_left[operand] == 0) values.erase(operand);
    }
    values[step] = evaluator_((*this)[step], operands, no_symbols);
  }
  return values[id];
}

std::vector<NodeId> Graph::ancestors(std::span<const NodeId> roots,
                                     const std::function<bool(NodeId)>& stop) const {
  std::vector<NodeId> order;
  std::unordered_set<NodeId> seen = {kAbsent};
  std::vector<std::pair<NodeId, size_t>> stack;  // A node and its next operand.
  for (NodeId root : roots) {
    if (seen.insert(root).second) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [id, next] = stack.back();
      const std::vector<NodeId>& operands = (*this)[id].operands;
      if (next == operands.size() || (next == 0 && stop && stop(id))) {
        order.push_back(id);
        stack.pop_back();
      } else if (const NodeId operand = operands[next++]; seen.insert(operand).second) {
        stack.emplace_back(operand, 0);
      }
    }
  }
  return order;
}

std::vector<NodeId> Graph::live_nodes() const {
  std::vector<NodeId> roots;
  for (const GraphOutput& output : outputs_) roots.push_back(output.node);
  for (const Symbol& symbol : element_symbols_) roots.push_back(successor(symbol.node));
  return ancestors(roots);
}

NodeId Graph::successor(NodeId id) const {
  NodeId last = id;
  while (nodes_[last].successor != kAbsent) last = nodes_[last].successor;
  // Shortens the chain. One that is already short is not written to, so readers may share it.
  while (id != last && nodes_[id].successor != last) id = std::exchange(nodes_[id].successor, last);
  return last;
}

std::string Graph::describe(int32_t origin) const {
  if (origin < 0) return "the graph";
  return text("node '{}' ({})", origins_[origin].name, origins_[origin].op_type);
}

NodeId Graph::add(Op op, std::vector<NodeId> operands) {
  Node node{std::move(op), std::move(operands)};
  node.type = infer_type(*this, node.op, node.operands);
  node.stage = stage_of(*this, node);
  node.origin = current_origin_;
  if (node.stage == Stage::Shape) {
    if (auto sizes = fold_to_sizes(*this, node)) return add(std::move(*sizes), {});
  }
  const NodeId id = size();
  for (NodeId operand : node.operands) {
    if (operand != kAbsent) nodes_[operand].node.users.push_back(id);
  }
  Slot& slot = nodes_.emplace_back(Slot{std::move(node)});
  if (slot.node.as<Input>()) inputs_.push_back(id);
  if (is_constant(id) && product(dims(id)).known() <= kLargestKeptConstant) slot.value = constant(id).clone();
  return id;
}

void Graph::add_output(std::string name, NodeId id) {
  outputs_.push_back({std::move(name), id});
  nodes_[id].pinned = true;
}

void Graph::set_outputs(const std::vector<GraphOutput>& outputs) {
  for (const GraphOutput& output : std::exchange(outputs_, {})) nodes_[output.node].pinned = false;
  for (const Symbol& symbol : element_symbols_) nodes_[successor(symbol.node)].pinned = true;
  for (const GraphOutput& output : outputs) add_output(output.name, output.node);
  remove_unused();
}

int32_t Graph::add_origin(Origin origin) {
  origins_.push_back(std::move(origin));
  return static_cast<int32_t>(origins_.size()) - 1;
}

void Graph::require(Condition::Kind kind, const Dim& a, const Dim& b, const char* subject) {
  if (a == b) return;
  const Condition condition{kind, a, b, subject, current_origin_};
  if (!a.known() || !b.known()) {
    conditions_.push_back(condition);
  } else if (!condition.holds(*a.known(), *b.known())) {
    throw Error(ErrorKind::InvalidModel, condition.complaint(*a.known(), *b.known()));
  }
}

Dim Graph::element_as_dim(NodeId id, int64_t index) {
  element_symbols_.push_back({Symbol::Kind::ElementOfNode, id, index});
  nodes_[id].pinned = true;
  return {element_symbols_.back(), "?"};
}

void Graph::replace(NodeId old, NodeId replacement) {
  if (old == replacement) return;
  for (NodeId user : std::exchange(nodes_[old].node.users, {})) {
    *std::ranges::find(nodes_[user].node.operands, old) = replacement;
    nodes_[replacement].node.users.push_back(user);
  }
  if (std::exchange(nodes_[old].pinned, false)) {
    nodes_[replacement].pinned = true;
    for (GraphOutput& output : outputs_) {
      if (output.node == old) output.node = replacement;
    }
  }
  remove_if_unused(old, replacement);
}

void Graph::remove_unused(NodeId from) {
  for (NodeId id = size(); id-- > from;) remove_if_unused(id, kAbsent);
}

void Graph::remove_if_unused(NodeId id, NodeId successor) {
  std::vector<NodeId> pending = {id};
  while (!pending.empty()) {
    const NodeId current = pending.back();
    pending.pop_back();
    Slot& slot = nodes_[current];
    if (slot.removed || slot.pinned || !slot.node.users.empty() || slot.node.as<Input>() ||
        current == successor)
      continue;
    slot.removed = true;
    slot.value.reset();
    if (current == id || slot.node.stage == Stage::Run) slot.successor = successor;
    for (NodeId operand : slot.node.operands) {
      if (operand == kAbsent) continue;
      std::vector<NodeId>& users = nodes_[operand].node.users;
      *std::ranges::find(users, current) = users.back();
      users.pop_back();
      pending.push_back(operand);
    }
  }
}

}  // namespace nybble
