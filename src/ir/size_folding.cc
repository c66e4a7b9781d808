#include "ir/size_folding.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/guesses.h"
#include "ir/limits.h"

namespace nybble {
namespace {

constexpr int64_t kMaxSizes = 64;
// Beyond this, a result may wrap around, as expressions do not. The host then computes it.
constexpr double kLargestCoefficient = 0x1p32;

bool can_hold_sizes(const TensorType& type) {
  const auto shape = known_shape(type.dims);
  return shape && element_count(*shape) <= kMaxSizes &&
         (type.dtype == DType::I64 || type.dtype == DType::I32 || type.dtype == DType::Bool);
}

std::optional<Dim> apply_to_sizes(const Instruction& instruction, const Dims& x) {
  const bool logical = instruction.dtype == DType::Bool;
  const bool natural = std::ranges::all_of(x, &Dim::never_negative);
  const Opcode opcode = instruction.opcode;
  const double largest = opcode == Opcode::Mul
                             ? x[0].largest_coefficient() * x[1].largest_coefficient()
                             : std::ranges::max(x, {}, &Dim::largest_coefficient).largest_coefficient();
  const bool grows = opcode != Opcode::Cast && opcode != Opcode::Min && opcode != Opcode::Max;
  if (grows && largest > kLargestCoefficient) return {};
  switch (opcode) {
    case Opcode::Cast: return logical ? 1 - is_equal(x[0], 0) : x[0];
    case Opcode::Neg: return x[0] * -1;
    case Opcode::Add: return x[0] + x[1];
    case Opcode::Sub: return x[0] - x[1];
    case Opcode::Mul: return x[0] * x[1];
    case Opcode::Min: return min(x[0], x[1]);
    case Opcode::Max: return max(x[0], x[1]);
    case Opcode::Equal: return is_equal(x[0], x[1]);
    case Opcode::Less: return is_less(x[0], x[1]);
    case Opcode::LessOrEqual: return 1 - is_less(x[1], x[0]);
    case Opcode::Select: return x[0] * x[1] + (1 - x[0]) * x[2];
    case Opcode::Div: return natural ? std::optional(floor_div(x[0], x[1])) : std::nullopt;
    case Opcode::Not: return logical ? std::optional(1 - x[0]) : std::nullopt;
    case Opcode::And: return logical ? std::optional(x[0] * x[1]) : std::nullopt;
    default: return {};
  }
}

std::optional<Dims> fold_arithmetic(Graph& graph, const Node& node, const Expression& expression) {
  const int64_t count = *product(node.type.dims).known();
  if (expression.size() != node.operands.size() + 1) return {};
  std::vector<Dims> operands;
  for (NodeId operand : node.operands) {
    operands.push_back(elements_as_dims(graph, operand));
    if (operands.back().size() != 1 && std::ssize(operands.back()) != count) return {};
  }
  Dims result;
  for (int64_t i = 0; i < count; ++i) {
    Dims arguments;
    for (const Dims& operand : operands) arguments.push_back(operand[operand.size() == 1 ? 0 : i]);
    const auto value = apply_to_sizes(expression.back(), arguments);
    if (!value) return {};
    result.push_back(*value);
  }
  if (node.type.dtype != DType::I32) return result;
  for (const Dim& value : result) {
    if (value.largest_coefficient() > kLargestCoefficient) return {};
    if (!guess_ordinary(graph, is_less(value, INT32_MIN) + is_less(INT32_MAX, value),
                        "a size overflows int32"))
      return {};
  }
  return result;
}

// Runs the node on positions in a table of sizes, in place of the sizes themselves.
std::optional<Dims> fold_movement(Graph& graph, const Node& node) {
  Dims table;
  std::vector<Tensor> operands;
  for (NodeId operand : node.operands) {
    if (node.as<Gather>() && !operands.empty()) {
      if (!graph.is_constant(operand)) return {};
      operands.push_back(graph.constant(operand));
      continue;
    }
    Tensor positions(DType::I64, *known_shape(graph.dims(operand)));
    std::iota(positions.mutable_data<int64_t>(), positions.mutable_data<int64_t>() + positions.size(),
              std::ssize(table));
    operands.push_back(positions);
    for (const Dim& size : elements_as_dims(graph, operand)) table.push_back(size);
  }
  Node on_positions = node;
  on_positions.type.dtype = DType::I64;
  DimEvaluator no_symbols({});
  Dims result;
  for (int64_t position : graph.evaluator()(on_positions, operands, no_symbols).integers())
    result.push_back(table[position]);
  return result;
}

}  // namespace

std::optional<ShapeValue> fold_to_sizes(Graph& graph, const Node& node) {
  if (!can_hold_sizes(node.type)) return {};
  for (NodeId operand : node.operands) {
    if (operand == kAbsent || !can_hold_sizes(graph[operand].type)) return {};
    // A Concat often joins known sizes to computed ones, and the known ones are worth keeping.
    if (!graph.is_constant(operand) && !graph[operand].as<ShapeValue>() && !node.as<Concat>()) return {};
  }
  std::optional<Dims> values;
  if (const auto* elementwise = node.as<Elementwise>()) {
    values = fold_arithmetic(graph, node, elementwise->expression);
  } else if (const auto* copy = node.as<Copy>()) {
    auto is_fixed = [](const Copy::Axis& axis) { return axis.start.known() && axis.step.known(); };
    if (std::ranges::all_of(copy->axes, is_fixed)) values = fold_movement(graph, node);
  } else if (node.as<Reshape>() || node.as<Concat>() || node.as<Gather>()) {
    values = fold_movement(graph, node);
  }
  if (!values) return {};
  return ShapeValue{node.type, *values};
}

Dims elements_as_dims(Graph& graph, NodeId id) {
  if (const auto* sizes = graph[id].as<ShapeValue>()) return sizes->values;
  const auto count = product(graph.dims(id)).known();
  if (!count || *count > (graph.is_constant(id) ? kMaxListLength : kMaxSizes)) {
    fail(ErrorKind::Unsupported, "a list of sizes must have a fixed, short length, but is {}",
         to_string(graph[id].type));
  }
  if (graph.is_constant(id)) return to_dims(graph.constant(id).integers());
  Dims elements;
  for (int64_t i = 0; i < *count; ++i) elements.push_back(graph.element_as_dim(id, i));
  return elements;
}

}  // namespace nybble
