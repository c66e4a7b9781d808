#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/cancel.h"
#include "base/error.h"
#include "ir/infer.h"
#include "ir/limits.h"
#include "ir/size_folding.h"

namespace nybble {
namespace {

constexpr int64_t kLargestKeptConstant = 4096;  // Elements.
// Or each reader of a chain of larger ones would compute all that is before it.
constexpr int32_t kLongestChain = 32;

Stage stage_of(const Graph& graph, const Node& node) {
  // The host evaluator is too slow for products, so they go to a backend whatever their operands.
  if (node.as<Input>() || node.as<Attention>() || epilogue_of(node.op) != nullptr) return Stage::Run;
  if (node.as<Fourier>() || node.as<RoutedMatMul>() || node.as<Recurrence>()) return Stage::Run;
  if (node.as<HostFunction>() && node.as<HostFunction>()->is_random) return Stage::Run;
  if (node.as<Control>() || node.as<Append>()) return Stage::Run;
  if (node.as<Reshape>() && node.as<Reshape>()->each_run) return Stage::Run;
  Stage stage = known_shape(node.sizes()) ? Stage::Constant : Stage::Shape;
  for (NodeId operand : node.operands) {
    if (operand != kAbsent) stage = std::max(stage, graph[operand].stage);
  }
  return stage;
}

uint64_t hash_of(const Dim& a, const Dim& b) { return a.hash() * 1'000'003 + b.hash(); }

// With a bit for each node, it stays in the cache for a whole graph, yet costs little for a few nodes.
class NodeSet {
 public:
  bool insert(NodeId id) {
    uint64_t& word = words_[id / 64];
    const uint64_t bit = uint64_t{1} << (id % 64);
    return (std::exchange(word, word | bit) & bit) == 0;
  }

 private:
  std::unordered_map<NodeId, uint64_t> words_;
};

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
  if (kind == Kind::Guess) return subject;
  if (kind == Kind::AtMost) return text("{} is {}, but must be at least {}", subject, b_value, a_value);
  return text("{} differ: {} and {}", subject, a_value, b_value);
}

Tensor Graph::constant(NodeId id) const {
  if (nodes_[id].value) return *nodes_[id].value;
  if (!is_constant(id)) fail(ErrorKind::Internal, "node {} is not a constant", id);
  const std::vector<NodeId> order =
      ancestors({&id, 1}, [&](NodeId other) { return nodes_[other].value.has_value(); });
  std::unordered_map<NodeId, int> uses_left;
  int64_t allowance = 0;
  for (NodeId step : order) {
    allowance += allowance_earned_by((*this)[step]);
    for (NodeId operand : (*this)[step].operands) ++uses_left[operand];
  }
  spend_on_folding(*this, order, allowance);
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
  NodeSet seen;
  std::vector<std::pair<NodeId, size_t>> stack;  // A node and its next operand.
  for (NodeId root : roots) {
    if (root != kAbsent && seen.insert(root)) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [id, next] = stack.back();
      const std::vector<NodeId>& operands = (*this)[id].operands;
      if (next == operands.size() || (next == 0 && stop && stop(id))) {
        order.push_back(id);
        stack.pop_back();
      } else if (const NodeId operand = operands[next++]; operand != kAbsent && seen.insert(operand)) {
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
  if (id == kMaxNodes) fail(ErrorKind::Unsupported, "the graph has over {} nodes", kMaxNodes);
  Slot& slot = nodes_.emplace_back(Slot{std::move(node)});
  slot.use_places.resize(slot.node.operands.size());
  for (int32_t i = 0; i < std::ssize(slot.node.operands); ++i) add_use(id, i);
  if (slot.node.as<Input>()) inputs_.push_back(id);
  folding_allowance_ += allowance_earned_by(slot.node);
  if (!is_constant(id)) return id;
  if (slot.node.as<Constant>()) stored_bytes_ += *product(dims(id)).known() * size_of(dtype(id));
  for (const NodeId operand : slot.node.operands) {
    if (operand != kAbsent) slot.chain = std::max(slot.chain, nodes_[operand].chain + 1);
  }
  if (product(dims(id)).known() <= kLargestKeptConstant || slot.chain > kLongestChain) {
    auto is_kept = [&](NodeId other) { return nodes_[other].value.has_value(); };
    // Many small constants may each compute the same large one.
    std::vector<NodeId> computed = ancestors({&id, 1}, is_kept);
    std::erase_if(computed, is_kept);
    folding_allowance_ = spend_on_folding(*this, computed, folding_allowance_);
    slot.value = constant(id).clone();
    slot.chain = 0;
  }
  return id;
}

void Graph::add_use(NodeId user, int32_t slot) {
  const NodeId operand = (*this)[user].operands[slot];
  if (operand == kAbsent) return;
  nodes_[user].use_places[slot] = static_cast<int32_t>(nodes_[operand].node.users.size());
  nodes_[operand].node.users.push_back(user);
  nodes_[operand].user_slots.push_back(slot);
}

// The operand's last use takes the place of this one.
void Graph::remove_use(NodeId user, int32_t slot) {
  Slot& operand = nodes_[(*this)[user].operands[slot]];
  const int32_t place = nodes_[user].use_places[slot];
  const NodeId moved = operand.node.users[place] = operand.node.users.back();
  const int32_t moved_slot = operand.user_slots[place] = operand.user_slots.back();
  nodes_[moved].use_places[moved_slot] = place;
  operand.node.users.pop_back();
  operand.user_slots.pop_back();
}

void Graph::add_output(std::string name, NodeId id) {
  nodes_[id].output_numbers.push_back(static_cast<int32_t>(outputs_.size()));
  outputs_.push_back({std::move(name), id});
  nodes_[id].pinned = true;
}

void Graph::set_outputs(const std::vector<GraphOutput>& outputs) {
  for (const GraphOutput& output : std::exchange(outputs_, {})) {
    nodes_[output.node].pinned = false;
    nodes_[output.node].output_numbers.clear();
  }
  for (const Symbol& symbol : element_symbols_) nodes_[successor(symbol.node)].pinned = true;
  for (const GraphOutput& output : outputs) add_output(output.name, output.node);
  remove_unused();
}

int32_t Graph::add_origin(Origin origin) {
  origins_.push_back(std::move(origin));
  return static_cast<int32_t>(origins_.size()) - 1;
}

bool Graph::is_required(Condition::Kind kind, const Dim& a, const Dim& b) const {
  const auto [begin, end] = conditions_by_hash_.equal_range(hash_of(a, b));
  return std::any_of(begin, end, [&](const auto& entry) {
    const Condition& condition = conditions_[entry.second];
    return condition.kind == kind && condition.a == a && condition.b == b;
  });
}

void Graph::require(Condition::Kind kind, const Dim& a, const Dim& b, const char* subject) {
  if (a == b || is_required(kind, a, b)) return;
  const Condition condition{kind, a, b, subject, current_origin_};
  if (!a.known() || !b.known()) {
    conditions_by_hash_.emplace(hash_of(a, b), conditions_.size());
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

Dim Graph::count_as_dim(NodeId input) {
  element_symbols_.push_back({Symbol::Kind::CountOfInput, input, 0});
  nodes_[input].pinned = true;
  return {element_symbols_.back(), (*this)[input].as<Input>()->name};
}

void Graph::replace(NodeId old, NodeId replacement) {
  if (old == replacement) return;
  const std::vector<int32_t> slots = std::exchange(nodes_[old].user_slots, {});
  for (size_t i = 0; NodeId user : std::exchange(nodes_[old].node.users, {})) {
    nodes_[user].node.operands[slots[i]] = replacement;
    add_use(user, slots[i++]);
  }
  if (std::exchange(nodes_[old].pinned, false)) {
    nodes_[replacement].pinned = true;
    for (const int32_t number : std::exchange(nodes_[old].output_numbers, {})) {
      outputs_[number].node = replacement;
      nodes_[replacement].output_numbers.push_back(number);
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
    if (slot.successor == kAbsent && (current == id || slot.node.stage == Stage::Run))
      slot.successor = successor;
    for (int32_t i = 0; i < std::ssize(slot.node.operands); ++i) {
      if (slot.node.operands[i] == kAbsent) continue;
      remove_use(current, i);
      pending.push_back(slot.node.operands[i]);
    }
  }
}

}  // namespace nybble
