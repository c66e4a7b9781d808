#include "ir/work.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/channel_norm.h"

namespace nybble {
namespace {

int64_t bytes_of(const SizedType& type) { return element_count(type.shape) * size_of(type.dtype); }

bool only_converts(const Expression& expression) {
  return std::ranges::all_of(expression, [](const Instruction& instruction) {
    return arity_of(instruction.opcode) == 0 || instruction.opcode == Opcode::Quantize ||
           instruction.opcode == Opcode::Dequantize;
  });
}

int64_t flops_of(const ConvChain& chain, std::span<const SizedType> operands) {
  Shape image = chain.links[ConvChain::kExpand].channels_last(operands[kGemmInput].shape);
  int64_t flops = 0;
  for (int link = 0; link < std::ssize(chain.links); ++link) {
    if (link == ConvChain::kSqueeze) image[1] = image[2] = 1;
    for (const int axis : {0, 1})
      image[axis + 1] = *chain.links[link].window[axis].output_size(image[axis + 1]).known();
    if (chain.pools && link == ConvChain::kDepthwise) continue;
    flops += 2 * image[0] * image[1] * image[2] *
             element_count(operands[ConvChain::slot(link, kGemmWeights)].shape);
  }
  return flops;
}

}  // namespace

std::string_view name_of(Role role) {
  static constexpr std::array<std::string_view, 4> kNames = {"compute", "quantize", "layout", "transfer"};
  return kNames[static_cast<size_t>(role)];
}

Work work_of(const Op& op, std::span<const SizedType> operands, const SizedType& output) {
  const int64_t outputs = element_count(output.shape);
  Work work{.bytes = bytes_of(output)};
  for (const SizedType& operand : operands) work.bytes += bytes_of(operand);

  if (std::holds_alternative<Copy>(op) || std::holds_alternative<Concat>(op)) {
    work.role = Role::Layout;
    work.bytes = 2 * bytes_of(output);
  } else if (const auto* append = std::get_if<Append>(&op)) {
    work.role = Role::Layout;
    work.bytes = 2 * bytes_of(append->in_place ? operands[0] : output);
  } else if (std::holds_alternative<Gather>(op)) {
    work.bytes = 2 * bytes_of(output) + bytes_of(operands[1]);
  } else if (const auto* elementwise = std::get_if<Elementwise>(&op)) {
    if (only_converts(elementwise->expression)) work.role = Role::Quantize;
    for (const Instruction& instruction : elementwise->expression)
      work.flops += arity_of(instruction.opcode) > 0 ? outputs : 0;
  } else if (const auto* pool = std::get_if<Pool>(&op)) {
    work.flops = outputs * pool->window[0].size * pool->window[1].size;
  } else if (const auto* search = std::get_if<PoolArgMax>(&op)) {
    work.flops = outputs * search->window[0].size * search->window[1].size;
  } else if (const auto* regions = std::get_if<RoiAlign>(&op)) {
    const int64_t samples = regions->samples > 0 ? regions->samples : 2;  // Else the boxes decide.
    work.flops = 8 * outputs * samples * samples;
  } else if (std::holds_alternative<Fourier>(op)) {
    const int64_t length = operands[2].shape[0];
    work.flops = 5 * output.shape[0] * output.shape[1] * length * std::bit_width<uint64_t>(length);
  } else if (std::holds_alternative<Interpolate>(op)) {
    work.flops = 2 * outputs * operands[1].shape[0];
  } else if (epilogue_of(op) != nullptr) {
    const Shape& weights = operands[kGemmWeights].shape;
    const bool is_conv = std::holds_alternative<Conv>(op);
    work.flops = 2 * outputs * (is_conv ? weights[1] * weights[2] * weights[3] : operands[0].shape.back());
    const auto* quantized = std::get_if<QuantizedMatMul>(&op);
    work.integer = quantized != nullptr ? quantized->allow_int8_input : is_8bit(operands[0].dtype);
  } else if (const auto* chain = std::get_if<ConvChain>(&op)) {
    work.flops = flops_of(*chain, operands);
    work.integer = is_8bit(operands[kGemmInput].dtype);
  } else if (std::holds_alternative<RoutedMatMul>(op)) {
    const int64_t experts = operands[kRoutedWeights].shape[0];
    work.flops = 2 * outputs * operands[kRoutedInput].shape[1];
    work.bytes -=
        bytes_of(operands[kRoutedWeights]) / experts * std::max<int64_t>(experts - output.shape[0], 0);
  } else if (const auto* attention = std::get_if<Attention>(&op)) {
    const int64_t window = attention->left_window + 1 + attention->right_window;
    work.flops = 2 * (element_count(operands[0].shape) + outputs) * std::min(operands[1].shape[2], window);
  } else if (std::holds_alternative<Recurrence>(op)) {
    work.flops = 2 * element_count(operands[kRecurrenceInput].shape) * output.shape[2];
  } else if (std::holds_alternative<LinearAttention>(op)) {
    work.flops = 7 * element_count(operands[kLinearV].shape) * operands[kLinearK].shape[3];
  } else if (std::holds_alternative<Softmax>(op) || std::holds_alternative<Norm>(op)) {
    work.flops = 5 * outputs;
  } else if (channel_norm_of(op) != nullptr) {
    work.flops = 5 * element_count(operands[0].shape);
  } else if (!operands.empty()) {
    work.flops = element_count(operands.back().shape);
  }
  return work;
}

}  // namespace nybble
