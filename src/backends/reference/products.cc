#include <algorithm>
#include <numeric>

#include "backends/reference/kernels.h"
#include "base/cancel.h"
#include "base/error.h"
#include "ir/activation.h"

namespace nybble::reference {
namespace {

// A double holds sums of 8-bit products exactly, so only wider integers need another type.
bool needs_wide_sums(DType dtype) { return !is_float(dtype) && !is_8bit(dtype); }

template <class T>
std::vector<T> values_of(const Operand& operand) {
  if constexpr (std::is_integral_v<T>) {
    const std::vector<int64_t> values = operand.integers();
    return {values.begin(), values.end()};
  } else {
    return operand.reals();
  }
}

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  return std::transform_reduce(a, a + count, b, T{0});
}

// Applies the epilogue to sums and stores them.
class Finisher {
 public:
  Finisher(const Epilogue& epilogue, Operands operands, Tensor& output)
      : epilogue_(epilogue),
        scale_(operands[kGemmScale].reals()),
        bias_(operands[kGemmBias].reals()),
        residual_(operands[kGemmResidual].reals()),
        output_(output) {
    if (!operands[kGemmInputLevels].present) return;
    const double input_scale = operands[kGemmInputLevels].reals()[0];
    for (double& scale : scale_) scale = static_cast<float>(scale * input_scale);
  }

  void store(int64_t index, uint64_t sum) { output_.set_integer(index, static_cast<int64_t>(sum)); }

  void store(int64_t index, double y) {
    if (output_.dtype() == DType::I32) return output_.set_integer(index, static_cast<int64_t>(y));
    const int64_t channel = index % output_.shape().back();
    if (!scale_.empty()) y *= scale_[channel];
    if (!bias_.empty()) y += bias_[channel];
    if (const auto& q = epilogue_.before_residual) y = to_real(to_stored(y, *q), *q);
    if (!residual_.empty()) y += to_real(residual_[index], epilogue_.residual.value_or(Quantization{}));
    if (epilogue_.activation == Activation::Clamp) {
      y = std::min<double>(std::max<double>(y, epilogue_.clamp_low), epilogue_.clamp_high);
    } else if (epilogue_.activation != Activation::None) {
      y = apply_real(opcode_of(epilogue_.activation), y);
    }
    output_.set_real(index, epilogue_.output ? to_stored(y, *epilogue_.output) : y);
  }

 private:
  const Epilogue& epilogue_;
  std::vector<double> scale_, bias_, residual_;
  Tensor& output_;
};

template <class T>
std::vector<T> centred_input(Operands operands, int32_t zero_point) {
  if (operands[kGemmInputLevels].present)
    zero_point = static_cast<int32_t>(operands[kGemmInputLevels].reals()[1]);
  std::vector<T> values = values_of<T>(operands[kGemmInput]);
  for (T& value : values) value -= zero_point;
  return values;
}

// `weights` has one row of `depth` values for each output channel.
template <class T>
std::vector<T> centred_weights(Operands operands, const Operand& weights, int64_t depth) {
  std::vector<T> values = values_of<T>(weights);
  const std::vector<T> zero_points = values_of<T>(operands[kGemmZeroPoints]);
  for (size_t i = 0; !zero_points.empty() && i < values.size(); ++i)
    values[i] -= zero_points[i / depth % zero_points.size()];
  return values;
}

template <class T>
void convolve(const Conv& op, Operands operands, Tensor& output) {
  if (op.has_planar_input) fail(ErrorKind::Internal, "the reference was given a planar Conv");
  const Shape& input = operands[kGemmInput].shape;
  const Shape& shape = output.shape();
  const WindowAxis down = op.window[0].resolved(input[1]);
  const WindowAxis across = op.window[1].resolved(input[2]);
  const int64_t group_inputs = input[3] / op.groups;
  const int64_t depth = down.size * across.size * group_inputs;
  const std::vector<T> x = centred_input<T>(operands, op.input_zero_point);
  const std::vector<T> weights = centred_weights<T>(operands, operands[kGemmWeights], depth);
  const std::vector<T> padding(group_inputs);
  Finisher finisher(op.epilogue, operands, output);
  for (int64_t i = 0; i < output.size(); ++i) {
    throw_if_cancelled();
    const int64_t channel = i % shape[3];
    const int64_t pixel = i / shape[3];
    const int64_t image = pixel / (shape[1] * shape[2]);
    const int64_t top = pixel / shape[2] % shape[1] * down.stride - down.pad_before;
    const int64_t left = pixel % shape[2] * across.stride - across.pad_before;
    const int64_t first_input = channel / (shape[3] / op.groups) * group_inputs;
    T sum = 0;
    for (int64_t ky = 0; ky < down.size; ++ky) {
      for (int64_t kx = 0; kx < across.size; ++kx) {
        const int64_t row = top + ky * down.dilation;
        const int64_t column = left + kx * across.dilation;
        const bool is_padding = row < 0 || row >= input[1] || column < 0 || column >= input[2];
        sum += dot(is_padding
                       ? padding.data()
                       : x.data() + ((image * input[1] + row) * input[2] + column) * input[3] + first_input,
                   weights.data() + channel * depth + (ky * across.size + kx) * group_inputs, group_inputs);
      }
    }
    finisher.store(i, sum);
  }
}

// The matrix of `operand` that matrix number `index` of the output reads.
int64_t matrix_for(int64_t index, const Shape& output, const Shape& operand) {
  int64_t matrix = 0;
  int64_t stride = 1;
  for (size_t axis = operand.size() - 2; axis-- > 0; index /= output[axis]) {
    matrix += index % output[axis] % operand[axis] * stride;
    stride *= operand[axis];
  }
  return matrix;
}

template <class T>
void multiply(const MatMul& op, Operands operands, Tensor& output) {
  const Shape& shape = output.shape();
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t depth = operands[kGemmInput].shape.back();
  Operand by_channel = operands[kGemmWeights];
  if (!op.transposed_weights) {
    std::swap(by_channel.shape.back(), by_channel.shape.end()[-2]);
    std::swap(by_channel.strides.back(), by_channel.strides.end()[-2]);
  }
  const std::vector<T> x = centred_input<T>(operands, op.input_zero_point);
  const std::vector<T> weights = centred_weights<T>(operands, by_channel, depth);
  Finisher finisher(op.epilogue, operands, output);
  for (int64_t row = 0; row < output.size() / columns; ++row) {
    throw_if_cancelled();
    const T* a =
        x.data() + (matrix_for(row / rows, shape, operands[kGemmInput].shape) * rows + row % rows) * depth;
    const T* b = weights.data() + matrix_for(row / rows, shape, by_channel.shape) * columns * depth;
    for (int64_t column = 0; column < columns; ++column)
      finisher.store(row * columns + column, dot(a, b + column * depth, depth));
  }
}

}  // namespace

void compute(const Conv& op, Operands operands, Tensor& output) {
  (needs_wide_sums(operands[0].dtype) ? convolve<uint64_t> : convolve<double>)(op, operands, output);
}

void compute(const MatMul& op, Operands operands, Tensor& output) {
  (needs_wide_sums(operands[0].dtype) ? multiply<uint64_t> : multiply<double>)(op, operands, output);
}

void compute(const QuantizedMatMul& op, Operands operands, Tensor& output) {
  const int64_t depth = operands[kGemmInput].shape.back();
  const int64_t columns = output.shape().back();
  const int64_t groups = operands[kGemmWeights].shape[1];
  const auto* packed = static_cast<const uint8_t*>(operands[kGemmWeights].data);
  const std::vector<double> x = operands[kGemmInput].reals();
  const std::vector<double> scales = operands[kGemmGroupScales].reals();
  const std::vector<double> zero_points = operands[kGemmZeroPoints].reals();
  Finisher finisher(op.epilogue, operands, output);
  std::vector<double> weights(depth);
  for (int64_t column = 0; column < columns; ++column) {
    throw_if_cancelled();
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t bit = (column * groups * op.group_size + k) * op.bits;
      const int64_t group = column * groups + k / op.group_size;
      const int level = (packed[bit / 8] >> (bit % 8)) & ((1 << op.bits) - 1);
      weights[k] = (level - (zero_points.empty() ? 1 << (op.bits - 1) : zero_points[group])) * scales[group];
    }
    for (int64_t row = 0; row < output.size() / columns; ++row) {
      finisher.store(row * columns + column, dot(x.data() + row * depth, weights.data(), depth));
    }
  }
}

void compute(const RoutedMatMul& op, Operands operands, Tensor& output) {
  const Operand& weights = operands[kRoutedWeights];
  const int64_t depth = operands[kRoutedInput].shape[1], columns = output.shape()[1];
  const std::vector<double> x = operands[kRoutedInput].reals();
  const std::vector<double> scales = operands[kRoutedScales].reals();
  const std::vector<double> zero_points = operands[kRoutedZeroPoints].reals();
  const std::vector<int64_t> experts = operands[kRoutedExperts].integers();
  auto weight = [&](int64_t line, int64_t k) {
    if (op.bits == 0) return load_real(weights.dtype, weights.data, line * depth + k);
    const int64_t bit = (line * weights.shape[2] * op.group_size + k) * op.bits;
    const int64_t group = line * weights.shape[2] + k / op.group_size;
    const int level =
        (static_cast<const uint8_t*>(weights.data)[bit / 8] >> (bit % 8)) & ((1 << op.bits) - 1);
    return (level - (zero_points.empty() ? 1 << (op.bits - 1) : zero_points[group])) * scales[group];
  };
  for (int64_t i = 0; i < output.size(); ++i) {
    throw_if_cancelled();
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += x[i / columns * depth + k] * weight(experts[i / columns] * columns + i % columns, k);
    output.set_real(i, sum);
  }
}

void compute(const DynamicLevels&, Operands operands, Tensor& output) {
  double low = 0, high = 0;
  for (const double x : operands[0].reals()) {
    low = apply_real(Opcode::Min, low, x);
    high = apply_real(Opcode::Max, high, x);
  }
  const auto range = static_cast<float>(high - low);
  const float scale = range == 0 ? 1 : range / 255;
  output.set_real(0, scale);
  output.set_real(1, static_cast<double>(quantize(-low, scale, 0, DType::U8)));
}

}  // namespace nybble::reference
