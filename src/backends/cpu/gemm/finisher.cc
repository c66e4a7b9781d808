#include "backends/cpu/gemm/finisher.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/ops/element_program.h"
#include "ir/activation.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kColumnSlack = 16;  // Kernels read whole vectors.

float lowest_level(const Quantization& q) { return lowest_of(q.dtype) - q.zero_point; }
float highest_level(const Quantization& q) { return highest_of(q.dtype) - q.zero_point; }

void set_output(Finishing& finishing, const std::optional<Quantization>& q, float low, float high) {
  finishing.low = low;
  finishing.high = high;
  if (!q) return;
  const auto level = [&](float real) {
    return std::clamp(real / q->scale, lowest_level(*q), highest_level(*q));
  };
  finishing.low = level(q->scale > 0 ? low : high);
  finishing.high = level(q->scale > 0 ? high : low);
  const ByteFlip flip(q->dtype, false);
  finishing.zero_point = q->zero_point + flip.shift;
  finishing.low_byte = std::lrint(finishing.low) + finishing.zero_point;
  finishing.high_byte = std::lrint(finishing.high) + finishing.zero_point;
  finishing.flip = flip.mask;
}

const float* scaled_copy(const Tensor& values, double factor, WeightStore& store) {
  auto* copy = store.allocate<float>(values.size() + kColumnSlack);
  for (int64_t i = 0; i < values.size(); ++i) copy[i] = values.data<float>()[i] * factor;
  return copy;
}

bool fits_int32(const Finishing& finishing, int64_t columns) {
  const auto within = [&](const float* values, float limit) {
    return std::all_of(values, values + columns, [&](float value) { return std::abs(value) <= limit; });
  };
  return within(finishing.scales, 0.25F) &&
         (finishing.biases == nullptr || within(finishing.biases, 0x1p28F)) &&
         std::abs(finishing.residual_scale) + std::abs(finishing.early_scale) <= 0x1p20F;
}

int64_t columns_of(const Compilation& context) {
  return *context.graph.dims(context.node.operands[kGemmScale])[0].known();
}

}  // namespace

Finisher::Finisher(Compilation& context) : output_size_(size_of(context.node.type.dtype)) {
  if (context.node.type.dtype == DType::I32) return;
  const Epilogue& epilogue = *epilogue_of(context.node.op);
  const FinishKernels& kernels = context.isa.finish;
  const bool integer = is_8bit(context.dtype(kGemmInput));
  const Stored output = epilogue.output ? Stored::Bytes : Stored::Floats;
  Stored residual = Stored::Nothing;
  if (context.has(kGemmResidual)) {
    residual_size_ = size_of(context.dtype(kGemmResidual));
    residual = residual_size_ == 1 ? Stored::Bytes : Stored::Floats;
  }
  const double unit = epilogue.output ? epilogue.output->scale : 1;
  const bool clamps = epilogue.activation == Activation::Clamp;
  if (clamps || epilogue.activation == Activation::None) {
    fold_constants(context, unit);
    set_output(first_, epilogue.output, clamps ? epilogue.clamp_low : -INFINITY,
               clamps ? epilogue.clamp_high : INFINITY);
    first_.fits_int32 =
        epilogue.output && residual != Stored::Floats && fits_int32(first_, columns_of(context));
    fits_registers_ = first_.fits_int32 && residual == Stored::Nothing && !first_.rounds_early;
    if (fits_registers_ && first_.biases == nullptr)
      first_.biases = context.store.allocate<float>(columns_of(context) + kColumnSlack);
    if (!integer) fits_registers_ = !epilogue.output;
    first_kernel_ = kernels.choose(integer, residual, output);
    return;
  }
  fold_constants(context, 1);
  set_output(first_, {}, -INFINITY, INFINITY);
  first_kernel_ = kernels.choose(integer, residual, Stored::Floats);
  activation_ = context.isa.function(function_of(opcode_of(epilogue.activation)), DType::F32);
  set_output(second_, epilogue.output, -INFINITY, INFINITY);
  second_kernel_ = kernels.choose(false, Stored::Nothing, output);
  fits_registers_ = !integer && !epilogue.output;
  if (!epilogue.output) return;
  const int64_t count = columns_of(context) + kColumnSlack;
  auto* scales = context.store.allocate<float>(count);
  std::fill_n(scales, count, 1 / unit);
  second_.scales = scales;
}

// Makes the first kernel's results count multiples of `unit`.
void Finisher::fold_constants(Compilation& context, double unit) {
  const Epilogue& epilogue = *epilogue_of(context.node.op);
  const Quantization residual = epilogue.residual.value_or(Quantization{});
  const ByteFlip flip(residual.dtype, false);
  first_.residual_scale = residual.scale / unit;
  first_.residual_zero_point = residual.zero_point + flip.shift;
  first_.residual_flip = flip.mask;
  if (const auto& early = epilogue.before_residual) {
    first_.rounds_early = true;
    first_.early_low = lowest_level(*early);
    first_.early_high = highest_level(*early);
    first_.early_scale = early->scale / unit;
    unit = early->scale;
  }
  if (context.has(kGemmScale)) first_.scales = scaled_copy(context.take(kGemmScale), 1 / unit, context.store);
  if (context.has(kGemmBias)) first_.biases = scaled_copy(context.take(kGemmBias), 1 / unit, context.store);
}

void Finisher::activate(std::byte* output, int64_t rows, int64_t columns, int64_t stride) const {
  if (activation_ == nullptr) return;
  if (columns == stride) columns *= std::exchange(rows, 1);
  for (; rows > 0; --rows, output += stride * kLaneBytes)
    activation_(output, nullptr, nullptr, output, columns);
}

void Finisher::operator()(const Call& call, const OutputBlock& block) const {
  const int64_t first = block.first_row * block.stride + block.first_column;
  std::byte* output = call.output + first * output_size_;
  if (first_kernel_ == nullptr) {
    for (int64_t r = 0; r < block.rows; ++r) {
      std::memcpy(output + r * block.stride * kLaneBytes,
                  static_cast<int32_t*>(block.sums) + r * block.sums_stride, block.columns * kLaneBytes);
    }
    return;
  }
  const SumBlock whole{block.sums,         block.sums_stride,
                       block.rows,         block.columns,
                       block.first_column, call.operands[kGemmResidual] + first * residual_size_,
                       block.stride,       output,
                       block.stride};
  if (activation_ == nullptr) return first_kernel_(first_, whole);
  SumBlock in_place = whole;
  in_place.output = block.sums;
  in_place.output_stride = block.sums_stride;
  first_kernel_(first_, in_place);
  activation_(block.sums, nullptr, nullptr, block.sums, block.rows * block.sums_stride);
  second_kernel_(second_, whole);
}

}  // namespace nybble::cpu
