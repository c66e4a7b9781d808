#include "backends/vulkan/ops/epilogue.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace nybble::vulkan {

EpilogueParameters epilogue_parameters(const Task& task) {
  const Epilogue& epilogue = *epilogue_of(task.op);
  const View& residual = task.operands[kGemmResidual];
  EpilogueParameters parameters{.activation = static_cast<uint16_t>(epilogue.activation),
                                .clamp_low = epilogue.clamp_low,
                                .clamp_high = epilogue.clamp_high};
  auto set = [&](EpilogueBit bit, bool value) {
    parameters.bits |= uint32_t{value} << static_cast<int>(bit);
  };
  set(EpilogueBit::RawSums, task.output.dtype == DType::I32);
  set(EpilogueBit::RoundBeforeResidual, epilogue.before_residual.has_value());
  set(EpilogueBit::FloatResidual, residual.present() && residual.dtype == DType::F32);
  set(EpilogueBit::HalfResidual, residual.dtype == DType::F16);
  set(EpilogueBit::BfloatResidual, residual.dtype == DType::BF16);
  set(EpilogueBit::HalfOutput, task.output.dtype == DType::F16);
  set(EpilogueBit::BfloatOutput, task.output.dtype == DType::BF16);
  set(EpilogueBit::ByteResidual, is_8bit(residual.dtype));
  set(EpilogueBit::SignedResidual, residual.dtype == DType::I8);
  set(EpilogueBit::ByteOutput, epilogue.output.has_value());
  set(EpilogueBit::SignedOutput, task.output.dtype == DType::I8);

  auto scale_of = [&](const std::optional<Quantization>& given, size_t position) {
    const Quantization quantization = given.value_or(Quantization{});
    parameters.zero_points[position] = quantization.zero_point + unsigned_offset(quantization.dtype);
    return quantization.scale;
  };
  parameters.before_scale = scale_of(epilogue.before_residual, 0);
  parameters.before_inverse_scale = 1 / parameters.before_scale;
  parameters.residual_scale = scale_of(epilogue.residual, 1);
  parameters.output_inverse_scale = 1 / scale_of(epilogue.output, 2);
  return parameters;
}

int64_t fixed_bits(const Task& task, const Capabilities& capabilities) {
  const EpilogueParameters parameters = epilogue_parameters(task);
  return capabilities.software ? UINT32_MAX : parameters.bits | parameters.activation << 16;
}

ChannelTable::ChannelTable(const Preparation& preparation, int64_t groups) : groups_(groups) {
  Tensor zero_points;
  if (!preparation.node.as<QuantizedMatMul>() &&
      is_8bit(preparation.graph.dtype(preparation.node.operands[kGemmWeights]))) {
    zero_points = preparation.constant(kGemmZeroPoints);
    zero_point_shift_ =
        unsigned_offset(preparation.graph.dtype(preparation.node.operands[kGemmWeights])) - 128;
    has_zero_points_ = zero_points.size() == 0 && zero_point_shift_ != 0;
    for (int64_t i = 0; i < zero_points.size(); ++i)
      has_zero_points_ |= zero_points.integer(i) + zero_point_shift_ != 0;
  }
  const Tensor scale = preparation.constant(kGemmScale);
  const Tensor bias = preparation.constant(kGemmBias);
  const int64_t channels = std::max(
      {preparation.node.type.dims.back().known().value_or(0), scale.size(), bias.size(), zero_points.size()});
  if (channels == 0) return;
  const std::vector<uint32_t> table = words(channels, scale, bias, zero_points);
  uploaded_ = upload(preparation.device, table.data(), 4 * std::ssize(table));
}

Range ChannelTable::range(int64_t channels, const Encoder& encoder) const {
  return uploaded_.buffer ? uploaded_ : encoder.table(words(channels, {}, {}, {}));
}

std::vector<uint32_t> ChannelTable::words(int64_t channels, const Tensor& scale, const Tensor& bias,
                                          const Tensor& zero_points) const {
  constexpr int64_t kEntryWords = 12;
  const int64_t columns = channels / groups_;
  const int64_t quads = ceil_div(columns, 4);
  std::vector<uint32_t> table(groups_ * quads * kEntryWords);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t column = channel % columns;
    uint32_t* entry = &table[(channel / columns * quads + column / 4) * kEntryWords + column % 4];
    entry[0] = std::bit_cast<uint32_t>(scale.size() > 0 ? scale.data<float>()[channel] : 1.0F);
    entry[4] = std::bit_cast<uint32_t>(bias.size() > 0 ? bias.data<float>()[channel] : 0.0F);
    entry[8] = (zero_points.size() > 0 ? zero_points.integer(channel) : 0) + zero_point_shift_;
  }
  return table;
}

}  // namespace nybble::vulkan
