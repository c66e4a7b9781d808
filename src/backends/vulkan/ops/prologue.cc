#include "backends/vulkan/ops/prologue.h"

#include <algorithm>

#include "backends/vulkan/operators.h"

namespace nybble::vulkan {
namespace {

const Instruction& uncast(const Expression& expression, size_t number) {
  while (expression[number].opcode == Opcode::Cast) number = expression[number].arguments[0];
  return expression[number];
}

// The factors of a * b + c * d, with any conversions to float32 and back, or nothing.
std::vector<View> rotation_factors(const Task& task) {
  const auto* elementwise = std::get_if<Elementwise>(&task.op);
  if (elementwise == nullptr) return {};
  const Expression& expression = elementwise->expression;
  const Instruction& sum = uncast(expression, expression.size() - 1);
  auto is_plain_float = [](const Instruction& step) { return widened(step.dtype) == DType::F32; };
  if (sum.opcode != Opcode::Add || !std::ranges::all_of(expression, is_plain_float)) return {};
  std::vector<View> factors;
  for (int i = 0; i < 4; ++i) {
    const Instruction& product = uncast(expression, sum.arguments[i / 2]);
    if (product.opcode != Opcode::Mul) return {};
    const Instruction& factor = uncast(expression, product.arguments[i % 2]);
    if (factor.opcode != Opcode::Load) return {};
    factors.push_back(task.operands[factor.integer]);
  }
  return factors;
}

// activation(a) * b, with any conversions among floats between the three.
std::optional<RowPrologue> gate_prologue(const Expression& expression, const std::vector<View>& operands) {
  if (!std::ranges::all_of(expression, is_float, &Instruction::dtype)) return {};
  const Instruction& last = uncast(expression, expression.size() - 1);
  for (int side = 0; side < 2 && last.opcode == Opcode::Mul; ++side) {
    const Instruction &gate = uncast(expression, last.arguments[side]),
                      &factor = uncast(expression, last.arguments[1 - side]);
    if (gate.opcode != Opcode::Silu && gate.opcode != Opcode::GeluTanh) continue;
    const Instruction& source = uncast(expression, gate.arguments[0]);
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

bool encode_rotating_append(const Task& append, Encoder& encoder) {
  constexpr int64_t kMostRows = 64;  // For more, the wait costs less than the repeated work.
  if (append.previous == nullptr) return false;
  const View &fresh = append.operands[0], &kept = append.operands[1], &rotated = append.previous->output;
  const std::vector<View> factors = rotation_factors(*append.previous);
  const int64_t width = fresh.shape[3];
  if (factors.empty() || rotated.shape.size() != 5 || rotated.size(0, 2) > kMostRows || width % 2 != 0 ||
      rotated.size(3) != width || widened(append.output.dtype) != DType::F32 ||
      !rotated.range.overlaps(fresh.range))
    return false;
  const int64_t start = (fresh.range.offset - rotated.range.offset) / size_of(rotated.dtype);
  const int64_t first_head = (start + fresh.first) / width;
  const View heads{{{rotated.shape[0], fresh.shape[1], rotated.shape[1], width},
                    {rotated.strides[0], width, rotated.strides[1], 1},
                    first_head * width - start},
                   rotated.dtype,
                   rotated.range};
  if (heads.shape != fresh.shape || row_layout(heads) != row_layout(fresh) ||
      first_head + fresh.shape[1] > rotated.shape[2])
    return false;

  Dispatch dispatch{{Shader::AppendRotated, kPlainThreads, {static_cast<int64_t>(append.output.dtype)}},
                    ceil_div(fresh.size(), 2 * kPlainThreads),
                    {},
                    {append.output.range, kept.range}};
  for (const View& factor : factors) {
    dispatch.pipeline.constants.push_back(static_cast<int64_t>(factor.dtype));
    dispatch.buffers.push_back(factor.range);
    for (const int64_t stride : factor.strides) dispatch.parameters.add(stride);
    dispatch.parameters.add(factor.first + first_head * factor.strides[2]);
  }
  for (const int64_t value : {fresh.size(), fresh.shape[1], fresh.shape[2], append.output.shape[2], width,
                              rotated.shape[4], kept.first})
    dispatch.parameters.add(value);
  encoder.dispatch(std::move(dispatch));
  return true;
}

}  // namespace nybble::vulkan
