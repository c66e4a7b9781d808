#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/stable_vector.h"
#include "ir/ops.h"

namespace nybble {

// A node has one output, so its number also names that tensor.
using NodeId = int32_t;
constexpr NodeId kAbsent = -1;  // An optional operand that is not given.

// How often a node's value changes: never, with the inputs' shapes, or with their contents.
enum class Stage { Constant, Shape, Run };

struct Node {
  Op op;
  std::vector<NodeId> operands;
  TensorType type;
  Stage stage = Stage::Run;
  int32_t origin = -1;        // Into Graph::origins.
  std::vector<NodeId> users;  // Once for each operand slot that reads this node.

  Dims sizes() const;  // Of its type and in its attributes.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

inline bool is_control(const Node& node) { return node.as<Control>() || node.as<ControlResult>(); }

// A node of the model file, for messages and reports.
struct Origin {
  std::string name;
  std::string op_type;
};

struct GraphOutput {
  std::string name;
  NodeId node;
};

// A relation between sizes that only concrete inputs can settle.
struct Condition {
  // Of a Guess, b is 0, and so is a unless the guess is wrong. Then a is its number; see ir/guesses.h.
  enum class Kind { Equal, AtMost, AssumedEqual, Guess };
  Kind kind;
  Dim a, b;
  const char* subject;  // What a and b are, for the message.
  int32_t origin;

  bool holds(int64_t a_value, int64_t b_value) const;
  std::string complaint(int64_t a_value, int64_t b_value) const;
};

using GuessNumbers = std::set<int64_t>;

// Computes one node on the host. An absent operand is a default-constructed Tensor.
using NodeEvaluator = Tensor (*)(const Node& node, std::span<const Tensor> operands, DimEvaluator& sizes);

class Graph {
 public:
  // With `assume_no_broadcast`, unknown sizes that meet in a broadcast are taken to be equal, which
  // lets more fuse. Each guess becomes an AssumedEqual condition.
  explicit Graph(NodeEvaluator evaluator, bool assume_no_broadcast = true, GuessNumbers wrong_guesses = {})
      : evaluator_(evaluator),
        assume_no_broadcast_(assume_no_broadcast),
        wrong_guesses_(std::move(wrong_guesses)) {}

  // ---- Reading. References to nodes stay valid as the graph grows.
  const Node& operator[](NodeId id) const { return nodes_[id].node; }
  NodeId size() const { return static_cast<NodeId>(links_.size()); }
  const Dims& dims(NodeId id) const { return (*this)[id].type.dims; }
  DType dtype(NodeId id) const { return (*this)[id].type.dtype; }
  int rank(NodeId id) const { return (*this)[id].type.rank(); }
  bool is_constant(NodeId id) const { return id != kAbsent && (*this)[id].stage == Stage::Constant; }
  // The value of a constant node. A large one is computed afresh and may point into the model file:
  // copy what must last, and let go of the rest.
  Tensor constant(NodeId id) const;

  const std::vector<NodeId>& inputs() const { return inputs_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }
  const std::vector<Condition>& conditions() const { return conditions_; }
  bool is_required(Condition::Kind kind, const Dim& a, const Dim& b) const;  // Among the conditions.
  const std::vector<Origin>& origins() const { return origins_; }
  // The elements of tensors that sizes depend on.
  const std::vector<Symbol>& element_symbols() const { return element_symbols_; }
  // Part of each constant's key, so that a graph with a salt of its own shares no weights.
  uint64_t salt() const { return salt_; }
  void set_salt(uint64_t salt) { salt_ = salt; }
  int64_t stored_bytes() const { return stored_bytes_; }  // Of all the Constant nodes that were added.
  NodeEvaluator evaluator() const { return evaluator_; }
  bool assumes_no_broadcast() const { return assume_no_broadcast_; }
  const GuessNumbers& wrong_guesses() const { return wrong_guesses_; }

  // The nodes that `roots` depend on, operands first, not looking past those that `stop` accepts.
  std::vector<NodeId> ancestors(std::span<const NodeId> roots,
                                const std::function<bool(NodeId)>& stop = {}) const;
  std::vector<NodeId> live_nodes() const;  // Operands first.
  bool has_one_use(NodeId id) const { return nodes_[id].node.users.size() == 1 && !is_pinned(id); }
  bool is_pinned(NodeId id) const { return links_[id].pinned; }  // An output, or the source of a size.
  bool is_output(NodeId id) const { return !output_numbers(id).empty(); }
  const std::vector<int32_t>& output_numbers(NodeId id) const;
  bool is_removed(NodeId id) const { return links_[id].removed; }
  // For a sweep over many nodes, with those that it has yet to visit.
  void prefetch(std::span<const NodeId> coming) const;
  // The node that took over the work of a replaced or fused one; else `id` itself.
  NodeId successor(NodeId id) const;
  std::string describe(int32_t origin) const;  // "node 'conv1' (Conv)"

  // ---- Building. `add` infers the type, and throws if the operands do not fit the operator.
  NodeId add(Op op, std::vector<NodeId> operands);
  void add_output(std::string name, NodeId id);
  int32_t add_origin(Origin origin);
  void set_origin(int32_t origin) { current_origin_ = origin; }  // For what is added next.
  void require(Condition::Kind kind, const Dim& a, const Dim& b, const char* subject);
  Dim element_as_dim(NodeId id, int64_t index);
  Dim count_as_dim(NodeId input);

  // ---- Rewriting.
  // Redirects every use of `old`, and removes the nodes that this leaves unused.
  void replace(NodeId old, NodeId replacement);
  void remove_unused(NodeId from = 0);
  // For a node whose users are about to move to one of another type.
  void note_successor(NodeId old, NodeId successor) { links_[old].successor = successor; }
  // Puts these in place of all outputs, and removes the nodes that this leaves unused.
  void set_outputs(const std::vector<GraphOutput>& outputs);

 private:
  struct Slot {
    Node node;
    std::shared_ptr<const Tensor> value;  // Of a small constant, or one at the end of a long chain.
    std::vector<int32_t> user_edges;      // For each of node.users, its edge.
    int32_t chain = 0;                    // The longest line of constants that computing it takes.
  };

  // What walks over the graph read. Apart from the nodes, it stays in the cache for a large graph too.
  struct Links {
    int32_t first_edge, end_edge;
    mutable NodeId successor = kAbsent;
    bool pinned = false;
    bool removed = false;
  };

  // One operand of a node. The place makes removing a use take constant time, however many there are.
  struct Edge {
    NodeId operand;
    int32_t place = 0;  // Among the operand's users.
  };

  void add_use(NodeId user, int32_t edge);
  void remove_use(int32_t edge);
  void remove_if_unused(NodeId id, NodeId successor);

  NodeEvaluator evaluator_;
  bool assume_no_broadcast_;
  GuessNumbers wrong_guesses_;
  StableVector<Slot> nodes_;
  std::vector<Links> links_;
  std::vector<Edge> edges_;
  std::unordered_map<NodeId, std::vector<int32_t>> output_numbers_;
  std::vector<NodeId> inputs_;
  std::vector<GraphOutput> outputs_;
  std::vector<Symbol> element_symbols_;
  std::vector<Condition> conditions_;
  std::unordered_multimap<uint64_t, size_t> conditions_by_hash_;  // Into conditions_.
  int64_t folding_allowance_ = 0;  // Earned by stored constants and spent by folding, in bytes.
  std::vector<Origin> origins_;
  uint64_t salt_ = 0;
  int64_t stored_bytes_ = 0;
  int32_t current_origin_ = -1;
};

std::string to_string(const TensorType& type);
std::string to_string(const Graph& graph);  // One line a node.

}  // namespace nybble
