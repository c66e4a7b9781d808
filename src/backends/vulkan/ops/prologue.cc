#include "backends/vulkan/ops/prologue.h"

#include <algorithm>

namespace nybble::vulkan {
namespace {

// activation(a) * b, with any conversions among floats between the three.
std::optional<RowPrologue> gate_prologue(const Expression& expression, const std::vector<View>& operands) {
  if (!std::ranges::all_of(expression, is_float, &Instruction::dtype)) return {};
  auto uncast = [&](size_t number) -> const Instruction& {
    while (expression[number].opcode == Opcode::Cast) number = expression[number].arguments[0];
    return expression[number];
  };
  const Instruction& last = uncast(expression.size() - 1);
  for (int side = 0; side < 2 && last.opcode == Opcode::Mul; ++side) {
    const Instruction &gate = uncast(last.arguments[side]), &factor = uncast(last.arguments[1 - side]);
    if (gate.opcode != Opcode::Silu && gate.opcode != Opcode::GeluTanh) continue;
    const Instruction& source = uncast(gate.arguments[0]);
    if (source.opcode == Opcode::Load && factor.opcode == Opcode::Load) {
      return RowPrologue{gate.opcode == Opcode::Silu ? Prologue::SiluGate : Prologue::GeluTanhGate,
                         operands[source.integer], operands[factor.integer]};
    }
  }
  return {};
}

}  // namespace

std::optional<RowPrologue> as_prologue(const Task& before, const Task& product) {
  if (!std::holds_alternative<QuantizedMatMul>(product.op)) return {};
  const View& row = product.operands[kGemmInput];
  if (row.size() != row.shape.back() || row.size() % 8 != 0 || before.output.shape != row.shape ||
      row.range.overlaps(product.operands[kGemmResidual].range))
    return {};

  std::optional<RowPrologue> prologue;
  if (const auto* elementwise = std::get_if<Elementwise>(&before.op))
    prologue = gate_prologue(elementwise->expression, before.operands);
  if (const auto* norm = std::get_if<Norm>(&before.op);
      norm != nullptr && norm->normalization != Normalization::Layer && before.operands[1].present() &&
      !before.operands[2].present())
    prologue = {Prologue::RmsNorm, before.operands[0], before.operands[1], norm->epsilon};
  auto is_readable = [&](const View& view) {
    return view.is_contiguous() && view.first == 0 && !view.range.overlaps(product.output.range);
  };
  return prologue && is_readable(prologue->source) && is_readable(prologue->factor) ? prologue : std::nullopt;
}

}  // namespace nybble::vulkan
