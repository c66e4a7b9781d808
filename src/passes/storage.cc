// A *class* is a tensor with all that is only moved from or joined to it, which therefore share one type.
// It is narrowed if a reader would round it anyway, or feeds such a reader, and all who write and read it
// can. So a stream of residuals, which only norms and sums read, keeps float32's range and precision.
#include "passes/storage.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/builder.h"
#include "passes/match.h"

namespace nybble {
namespace {

// The operands whose type a node's result has, because it only moves or picks their elements.
std::span<const NodeId> moved_operands(const Node& node) {
  if (node.as<Concat>()) return node.operands;
  const bool picks = node.as<Pool>() && node.as<Pool>()->pooling == Pooling::Max;
  const bool moves = picks || node.as<Reshape>() || node.as<Copy>() || node.as<Gather>();
  return std::span(node.operands).first(moves ? 1 : 0);
}

// Angles, exponents and comparisons magnify a rounding.
bool is_tame(const Expression& expression) {
  static constexpr std::array kTame = {Load, Literal, Cast, Neg,  Abs,      Add,  Sub,       Mul,    Div,
                                       Min,  Max,     Tanh, Gelu, GeluTanh, Silu, HardSwish, Sigmoid};
  return std::ranges::all_of(expression, [](const Instruction& instruction) {
    return std::ranges::count(kTame, instruction.opcode) > 0 && is_float(instruction.dtype);
  });
}

bool has_room_for_casts(const Node& node) {
  return node.as<Elementwise>()->expression.size() + node.operands.size() < kMaxInstructions;
}

class Storer {
 public:
  Storer(Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        nodes_(graph.live_nodes()),
        leaders_(graph.size()),
        classes_(graph.size()),
        narrowed_(graph.size(), kAbsent) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    std::erase_if(nodes_, [&](NodeId id) { return graph[id].stage != Stage::Run; });
  }

  void run() {
    for (const NodeId id : nodes_) join(id);
    for (const NodeId id : nodes_) survey(id);
    for (const NodeId id : nodes_) pass_demand_back(id);
    for (const NodeId id : nodes_) rebuild(id);
    graph_.remove_unused();
  }

 private:
  struct Class {
    DType demanded = DType::F32;  // By a reader that rounds to it.
    DType allowed = DType::F32;   // By a reader whose own result is so narrow.
    bool stays_wide = false;
    bool is_fresh = true;  // It comes straight from products, without a residual or a scale.
  };

  bool is_candidate(NodeId id) const {
    return id != kAbsent && graph_[id].stage == Stage::Run && graph_.dtype(id) == DType::F32;
  }

  Class& class_of(NodeId id) { return classes_[leader_of(id)]; }
  NodeId leader_of(NodeId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  DType stored_type(NodeId id) {
    if (!is_candidate(id) || class_of(id).stays_wide) return DType::F32;
    const Class& own = class_of(id);
    return own.demanded != DType::F32 || !own.is_fresh ? own.demanded : own.allowed;
  }

  void join(NodeId id) {
    const Node& node = graph_[id];
    for (const NodeId operand : moved_operands(node)) {
      if (is_candidate(operand)) leaders_[leader_of(operand)] = leader_of(id);
    }
    if (node.as<Attention>() && is_candidate(node.operands[kAttentionK]) &&
        is_candidate(node.operands[kAttentionV]))
      leaders_[leader_of(node.operands[kAttentionK])] = leader_of(node.operands[kAttentionV]);
  }

  void demand(NodeId id, DType dtype) {
    Class& own = class_of(id);
    own.stays_wide |= !is_half(dtype) || (is_half(own.demanded) && own.demanded != dtype);
    own.demanded = dtype;
  }

  void survey(NodeId id) {
    const Node& node = graph_[id];
    const bool is_accepted = !node.as<Input>() && !is_control(node) && target_.accepts(graph_, id);
    if (is_candidate(id)) {
      const bool is_product = epilogue_of(node.op) != nullptr;
      const bool can_write = !moved_operands(node).empty() || floats_of(node.op) != nullptr ||
                             (node.as<Elementwise>() && has_room_for_casts(node));
      class_of(id).stays_wide |= !is_accepted || !can_write || graph_.is_pinned(id);
      if (moved_operands(node).empty())
        class_of(id).is_fresh &=
            is_product && node.operands[kGemmResidual] == kAbsent && node.operands[kGemmScale] == kAbsent;
    }
    for (size_t slot = 0; slot < node.operands.size(); ++slot) {
      const NodeId operand = node.operands[slot];
      if (is_candidate(operand)) class_of(operand).stays_wide |= !is_accepted || !survey_reader(id, slot);
    }
  }

  // Whether a kernel writes it for one reader, perhaps through views.
  bool is_private_result(NodeId id) const {
    const Node& node = graph_[id];
    if (!graph_.has_one_use(id) || node.as<Elementwise>()) return false;
    return node.as<Copy>() || node.as<Reshape>() ? is_private_result(node.operands[0])
                                                 : moved_operands(node).empty();
  }

  // Returns whether the node can read that operand narrow.
  bool survey_reader(NodeId id, size_t slot) {
    const Node& node = graph_[id];
    const NodeId operand = node.operands[slot];
    if (const auto* elementwise = node.as<Elementwise>()) {
      if (is_half(node.type.dtype) && first_argument(graph_, id, Cast) == operand &&
          is_private_result(operand))
        demand(operand, node.type.dtype);
      return is_tame(elementwise->expression) && has_room_for_casts(node);
    }
    if (const auto* append = node.as<Append>()) {
      const bool is_multiplied_so =
          append->in_place && is_half(node.type.dtype) && std::ranges::all_of(node.users, [&](NodeId user) {
            return graph_[user].as<Attention>() && target_.operand_type(graph_, user) == node.type.dtype;
          });
      if (is_multiplied_so) demand(operand, node.type.dtype);
      return is_multiplied_so;
    }
    if (node.as<Attention>()) {
      const bool is_paired = slot == kAttentionQ || (is_candidate(node.operands[kAttentionK]) &&
                                                     is_candidate(node.operands[kAttentionV]));
      if (slot > kAttentionV || !is_paired) return false;
    } else if (epilogue_of(node.op) == nullptr) {
      return slot < moved_operands(node).size() || (slot == 0 && floats_of(node.op) != nullptr);
    } else if (slot != kGemmInput) {
      return true;
    }
    demand(operand, target_.operand_type(graph_, id));
    return true;
  }

  // A gate or a rotation between two products need not read more bits than it writes.
  void pass_demand_back(NodeId id) {
    const Node& node = graph_[id];
    if (!node.as<Elementwise>() || !is_candidate(id) || class_of(id).stays_wide) return;
    for (const NodeId operand : node.operands) {
      if (is_candidate(operand) && is_half(class_of(id).demanded))
        class_of(operand).allowed = class_of(id).demanded;
    }
  }

  // Its instructions still compute in float32.
  NodeId with_casts(const Expression& old, const std::vector<NodeId>& operands, DType result) {
    Expression expression;
    std::vector<uint8_t> positions;
    auto add_cast = [&](DType dtype) {
      if (expression.back().dtype != dtype)
        expression.push_back({Cast, dtype, {static_cast<uint8_t>(expression.size() - 1)}});
    };
    for (Instruction instruction : old) {
      for (int i = 0; i < arity_of(instruction.opcode); ++i)
        instruction.arguments[i] = positions[instruction.arguments[i]];
      expression.push_back(instruction);
      if (instruction.opcode == Load) expression.back().dtype = graph_.dtype(operands[instruction.integer]);
      add_cast(instruction.dtype);
      positions.push_back(expression.size() - 1);
    }
    add_cast(result);
    const bool only_casts =
        std::ranges::all_of(expression | std::views::drop(1), [&](const Instruction& step) {
          return step.opcode == Cast && widened(step.dtype) == DType::F32 &&
                 (step.dtype == result || !is_half(step.dtype));
        });
    if (only_casts && expression[0].opcode == Load && expression[0].dtype == result && is_half(result))
      return operands[expression[0].integer];
    return graph_.add(Elementwise{std::move(expression)}, operands);
  }

  void rebuild(NodeId id) {
    const Node& node = graph_[id];
    if (graph_.is_removed(id)) return;
    graph_.set_origin(node.origin);
    const DType stored = stored_type(id);
    const DType result = is_half(stored) ? stored : node.type.dtype;
    std::vector<NodeId> operands = node.operands;
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      NodeId& operand = operands[slot];
      if (operand != kAbsent && operand < std::ssize(narrowed_) && narrowed_[operand] != kAbsent)
        operand = narrowed_[operand];
      if (slot < moved_operands(node).size()) operand = cast(graph_, operand, result);
    }
    if (operands == node.operands && result == node.type.dtype) return;
    Op op = node.op;
    if (FloatTypes* floats = floats_of(op); floats != nullptr && is_float(result)) floats->result = result;
    const NodeId rebuilt = node.as<Elementwise>()
                               ? with_casts(node.as<Elementwise>()->expression, operands, result)
                               : graph_.add(std::move(op), operands);
    if (!is_half(stored)) return graph_.replace(id, rebuilt);
    narrowed_[id] = rebuilt;
    graph_.note_successor(id, rebuilt);
  }

  Graph& graph_;
  const Target& target_;
  std::vector<NodeId> nodes_, leaders_;
  std::vector<Class> classes_;
  std::vector<NodeId> narrowed_;
};

}  // namespace

void choose_storage(Graph& graph, const Target& target) {
  if (target.operand_type) Storer(graph, target).run();
}

}  // namespace nybble
