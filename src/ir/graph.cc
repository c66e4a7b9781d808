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
  if (node.as<Fourier>() || node.as<RoutedMatMul>() || node.as<Recurrence>() || node.as<ConvChain>())
    return Stage::Run;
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
      ancestors({&id, 1}, [&](NodeId other) { return nodes_[other].value != nullptr; });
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
  std::vector<std::pair<NodeId, int32_t>> stack;  // A node and its next edge.
  for (NodeId root : roots) {
    if (root != kAbsent && seen.insert(root)) stack.emplace_back(root, links_[root].first_edge);
    while (!stack.empty()) {
      auto& [id, next] = stack.back();
      if (next == links_[id].end_edge || (next == links_[id].first_edge && stop && stop(id))) {
        order.push_back(id);
        stack.pop_back();
      } else if (const NodeId operand = edges_[next++].operand; operand != kAbsent && seen.insert(operand)) {
        stack.emplace_back(operand, links_[operand].first_edge);
      }
    }
  }
  return order;
}

const std::vector<int32_t>& Graph::output_numbers(NodeId id) const {
  static const std::vector<int32_t> kNone;
  const auto found = is_pinned(id) ? output_numbers_.find(id) : output_numbers_.end();
  return found == output_numbers_.end() ? kNone : found->second;
}

// A node's lists can be found only once the node has arrived.
void Graph::prefetch(std::span<const NodeId> coming) const {
  constexpr size_t kFar = 12, kNear = 5;
  if (coming.size() <= kFar) return;
  const Node &far = (*this)[coming[kFar]], &near = (*this)[coming[kNear]];
  for (const void* line :
       std::initializer_list<const void*>{&far, &far.operands - 1, &far.users, near.operands.data(),
                                          near.users.data(), near.type.dims.data()})
    __builtin_prefetch(line);
}

std::vector<NodeId> Graph::live_nodes() const {
  std::vector<NodeId> roots;
  for (const GraphOutput& output : outputs_) roots.push_back(output.node);
  for (const Symbol& symbol : element_symbols_) roots.push_back(successor(symbol.node));
  return ancestors(roots);
}

NodeId Graph::successor(NodeId id) const {
  NodeId last = id;
  while (links_[last].successor != kAbsent) last = links_[last].successor;
  // Shortens the chain. One that is already short is not written to, so readers may share it.
  while (id != last && links_[id].successor != last) id = std::exchange(links_[id].successor, last);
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
  Slot& slot = nodes_.push_back({std::move(node)});
  const auto first_edge = static_cast<int32_t>(edges_.size());
  for (const NodeId operand : slot.node.operands) {
    edges_.push_back({operand});
    add_use(id, static_cast<int32_t>(edges_.size()) - 1);
  }
  links_.push_back({first_edge, static_cast<int32_t>(edges_.size())});
  if (slot.node.as<Input>()) inputs_.push_back(id);
  folding_allowance_ += allowance_earned_by(slot.node);
  if (!is_constant(id)) return id;
  if (slot.node.as<Constant>()) stored_bytes_ += *product(dims(id)).known() * size_of(dtype(id));
  for (const NodeId operand : slot.node.operands) {
    if (operand != kAbsent) slot.chain = std::max(slot.chain, nodes_[operand].chain + 1);
  }
  if (product(dims(id)).known() <= kLargestKeptConstant || slot.chain > kLongestChain) {
    auto is_kept = [&](NodeId other) { return nodes_[other].value != nullptr; };
    // Many small constants may each compute the same large one.
    std::vector<NodeId> computed = ancestors({&id, 1}, is_kept);
    std::erase_if(computed, is_kept);
    folding_allowance_ = spend_on_folding(*this, computed, folding_allowance_);
    slot.value = std::make_shared<const Tensor>(constant(id).clone());
    slot.chain = 0;
  }
  return id;
}

void Graph::add_use(NodeId user, int32_t edge) {
  if (edges_[edge].operand == kAbsent) return;
  Slot& operand = nodes_[edges_[edge].operand];
  edges_[edge].place = static_cast<int32_t>(operand.node.users.size());
  operand.node.users.push_back(user);
  operand.user_edges.push_back(edge);
}

// The operand's last use takes the place of this one.
void Graph::remove_use(int32_t edge) {
  Slot& operand = nodes_[edges_[edge].operand];
  const int32_t place = edges_[edge].place;
  operand.node.users[place] = operand.node.users.back();
  edges_[operand.user_edges[place] = operand.user_edges.back()].place = place;
  operand.node.users.pop_back();
  operand.user_edges.pop_back();
}

void Graph::add_output(std::string name, NodeId id) {
  output_numbers_[id].push_back(static_cast<int32_t>(outputs_.size()));
  outputs_.push_back({std::move(name), id});
  links_[id].pinned = true;
}

void Graph::set_outputs(const std::vector<GraphOutput>& outputs) {
  for (const GraphOutput& output : std::exchange(outputs_, {})) links_[output.node].pinned = false;
  output_numbers_.clear();
  for (const Symbol& symbol : element_symbols_) links_[successor(symbol.node)].pinned = true;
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
  links_[id].pinned = true;
  return {element_symbols_.back(), "?"};
}

Dim Graph::count_as_dim(NodeId input) {
  element_symbols_.push_back({Symbol::Kind::CountOfInput, input, 0});
  links_[input].pinned = true;
  return {element_symbols_.back(), (*this)[input].as<Input>()->name};
}

void Graph::replace(NodeId old, NodeId replacement) {
  if (old == replacement) return;
  const std::vector<int32_t> edges = std::exchange(nodes_[old].user_edges, {});
  for (size_t i = 0; NodeId user : std::exchange(nodes_[old].node.users, {})) {
    const int32_t edge = edges[i++];
    nodes_[user].node.operands[edge - links_[user].first_edge] = edges_[edge].operand = replacement;
    add_use(user, edge);
  }
  if (std::exchange(links_[old].pinned, false)) {
    links_[replacement].pinned = true;
    for (const int32_t number : std::exchange(output_numbers_[old], {})) {
      outputs_[number].node = replacement;
      output_numbers_[replacement].push_back(number);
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
    Links& links = links_[current];
    if (links.removed || links.pinned || !slot.node.users.empty() || slot.node.as<Input>() ||
        current == successor)
      continue;
    links.removed = true;
    slot.value.reset();
    if (links.successor == kAbsent && (current == id || slot.node.stage == Stage::Run))
      links.successor = successor;
    for (int32_t edge = links.first_edge; edge < links.end_edge; ++edge) {
      if (edges_[edge].operand == kAbsent) continue;
      remove_use(edge);
      pending.push_back(edges_[edge].operand);
    }
  }
}

}  // namespace nybble
