#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/indices.h"
#include "backends/log_add_exp.h"
#include "backends/reference/kernels.h"
#include "base/cancel.h"

namespace nybble::reference {
namespace {

// Sums are of type Sum, so that integers can wrap as unsigned ones.
template <class T, class Sum>
T reduce_values(Reduction reduction, const std::vector<T>& values, T lowest, T highest) {
  const auto count = static_cast<T>(values.size());
  const bool multiplies = reduction == Reduction::Product;
  if (multiplies || reduction == Reduction::Sum || reduction == Reduction::Mean) {
    Sum total = multiplies ? 1 : 0;
    for (Sum value : values) total = multiplies ? total * value : total + value;
    const bool divides = reduction == Reduction::Mean && !(std::is_integral_v<T> && values.empty());
    return divides ? static_cast<T>(total) / count : static_cast<T>(total);
  }
  const bool largest = reduction == Reduction::Max || reduction == Reduction::ArgMax;
  if (values.empty()) return largest ? lowest : highest;
  auto best = std::ranges::find_if(values, [](T value) { return std::isnan(value); });
  if (best == values.end())
    best = largest ? std::ranges::max_element(values) : std::ranges::min_element(values);
  return reduction == Reduction::Max || reduction == Reduction::Min ? *best
                                                                    : static_cast<T>(best - values.begin());
}

void softmax(std::span<double> row, bool logarithm) {
  const double largest =
      std::reduce(row.begin(), row.end(), -HUGE_VAL, [](double a, double b) { return std::max(a, b); });
  double ties = -1, rest = 0;  // The sum is 1 more than these, which would swamp a small rest.
  for (double x : row) (x - largest == 0 ? ties : rest) += std::exp(x - largest);
  for (double& x : row)
    x = logarithm ? x - largest - std::log1p(ties + rest) : std::exp(x - largest) / (1 + ties + rest);
}

template <class Transform>
void transform_rows(const Operand& x, Tensor& output, Transform transform) {
  std::vector<double> values = x.reals();
  const int64_t size = x.shape.back();
  for (int64_t begin = 0; begin < output.size(); begin += size)
    transform(std::span(values).subspan(begin, size));
  for (int64_t i = 0; i < output.size(); ++i) output.set_real(i, values[i]);
}

template <class Summary>
void compute_on_levels(Summary op, const Operand& x, Tensor& output) {
  const Conversions conversions = std::exchange(op.conversions, {});
  Tensor reals(DType::F32, x.shape), results(DType::F32, output.shape());
  for (int64_t i = 0; double level : x.reals()) reals.set_real(i++, to_real(level, *conversions.input));
  const Operand dequantized{Strided::dense(x.shape), DType::F32, reals.data(), true};
  compute(op, {&dequantized, 1}, results);
  for (int64_t i = 0; i < output.size(); ++i)
    output.set_real(i,
                    conversions.output ? to_stored(results.real(i), *conversions.output) : results.real(i));
}

}  // namespace

void compute(const Reduce& op, Operands operands, Tensor& output) {
  const Operand& x = operands[0];
  if (op.conversions.input) return compute_on_levels(op, x, output);
  const int64_t size = span_of(x.shape, op.begin, op.end);
  const int64_t inner = span_of(x.shape, op.end);
  auto line = [&]<class T>(int64_t i, T (*load)(DType, const void*, int64_t)) {
    std::vector<T> values(size);
    for (int64_t k = 0; k < size; ++k)
      values[k] = load(x.dtype, x.data, (i / inner * size + k) * inner + i % inner);
    return values;
  };
  for (int64_t i = 0; i < output.size(); ++i) {
    if (is_float(x.dtype)) {
      output.set_real(i,
                      reduce_values<double, double>(op.reduction, line(i, load_real), -HUGE_VAL, HUGE_VAL));
    } else if (const auto values = line(i, load_integer); x.dtype == DType::U64) {
      output.set_integer(
          i, reduce_values<uint64_t, uint64_t>(op.reduction, {values.begin(), values.end()}, 0, UINT64_MAX));
    } else {
      output.set_integer(
          i, reduce_values<int64_t, uint64_t>(op.reduction, values, lowest_of(x.dtype), highest_of(x.dtype)));
    }
  }
}

void compute(const Scan& op, Operands operands, Tensor& output) {
  const Operand& x = operands[0];
  const int64_t size = x.shape[op.axis];
  const int64_t inner = span_of(x.shape, op.axis + 1);
  const bool product = op.scanning == Scanning::Product;
  for (int64_t line = 0; line < output.size() / size; ++line) {
    double real = product ? 1 : op.scanning == Scanning::Sum ? 0 : -HUGE_VAL;
    uint64_t integer = product ? 1 : 0;
    for (int64_t k = 0, i = line / inner * size * inner + line % inner; k < size; ++k, i += inner) {
      if (is_float(x.dtype)) {
        const double next = load_real(x.dtype, x.data, i);
        real = product ? real * next : op.scanning == Scanning::Sum ? real + next : log_add_exp(real, next);
        output.set_real(i, real);
      } else {
        const uint64_t next = load_integer(x.dtype, x.data, i);
        integer = product ? integer * next : integer + next;
        output.set_integer(i, static_cast<int64_t>(integer));
      }
    }
  }
}

void compute(const TopK& op, Operands operands, Tensor& output) {
  const Operand& x = operands[0];
  auto is_below = [&](int64_t i, int64_t j) {
    if (!is_float(x.dtype)) {
      const int64_t a = load_integer(x.dtype, x.data, i);
      const int64_t b = load_integer(x.dtype, x.data, j);
      return x.dtype == DType::U64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
    }
    const double a = load_real(x.dtype, x.data, i);
    const double b = load_real(x.dtype, x.data, j);
    return !std::isnan(a) && (std::isnan(b) || a < b);
  };
  const int64_t count = output.shape().back();
  std::vector<int64_t> order(x.shape.back());
  for (int64_t row = 0; row < output.size() / count; ++row) {
    const int64_t first = row * x.shape.back();
    std::iota(order.begin(), order.end(), first);
    std::ranges::stable_sort(
        order, [&](int64_t i, int64_t j) { return op.largest ? is_below(j, i) : is_below(i, j); });
    for (int64_t k = 0; k < count; ++k) output.set_integer(row * count + k, order[k] - first);
  }
}

void compute(const Pool& op, Operands operands, Tensor& output) {
  if (op.conversions.input) return compute_on_levels(op, operands[0], output);
  const std::vector<double> x = operands[0].reals();
  const int64_t height = operands[0].shape[1];
  const int64_t width = operands[0].shape[2];
  const WindowAxis down = op.window[0].resolved(height);
  const WindowAxis across = op.window[1].resolved(width);
  const Shape& shape = output.shape();
  const int64_t channels = shape[3];
  for (int64_t i = 0; i < output.size(); ++i) {
    const int64_t pixel = i / channels;
    const int64_t image = pixel / (shape[1] * shape[2]);
    double result = op.pooling == Pooling::Max ? -HUGE_VAL : 0;
    int64_t taps = 0;
    for (int64_t ky = 0; ky < down.size; ++ky) {
      for (int64_t kx = 0; kx < across.size; ++kx) {
        const int64_t row = pixel / shape[2] % shape[1] * down.stride - down.pad_before + ky * down.dilation;
        const int64_t column = pixel % shape[2] * across.stride - across.pad_before + kx * across.dilation;
        const bool inside = row >= 0 && row < height && column >= 0 && column < width;
        const bool inside_pads = row < height + down.pad_after && column < width + across.pad_after;
        taps += op.pooling == Pooling::AverageWithPads ? inside_pads : inside;
        if (!inside) continue;
        const double value = x[((image * height + row) * width + column) * channels + i % channels];
        result = apply_real(op.pooling == Pooling::Max ? Opcode::Max : Opcode::Add, result, value);
      }
    }
    output.set_real(i, op.pooling == Pooling::Max ? result : result / taps);
  }
}

void compute(const Interpolate& op, Operands operands, Tensor& output) {
  const Operand& x = operands[0];
  const std::vector<int64_t> positions = operands[1].integers();
  const std::vector<double> weights = operands[2].reals();
  const int64_t size = x.shape[op.axis];
  const int64_t count = output.shape()[op.axis];
  const int64_t inner = span_of(x.shape, op.axis + 1);
  for (int64_t i = 0; i < output.size(); ++i) {
    double sum = 0;
    for (int64_t tap = i / inner % count; tap < std::ssize(positions); tap += count) {
      const int64_t slice = i / inner / count * size + checked_index(positions[tap], size);
      sum += weights[tap] * load_real(x.dtype, x.data, slice * inner + i % inner);
    }
    output.set_real(i, sum);
  }
}

void compute(const Softmax& op, Operands operands, Tensor& output) {
  transform_rows(operands[0], output, [&](std::span<double> row) { softmax(row, op.logarithm); });
}

void compute(const Norm& op, Operands operands, Tensor& output) {
  const std::vector<double> scale = operands[1].reals();
  const std::vector<double> bias = operands[2].reals();
  transform_rows(operands[0], output, [&](std::span<double> row) {
    const double mean =
        op.normalization == Normalization::Rms ? 0 : std::reduce(row.begin(), row.end()) / row.size();
    double squares = 0;
    for (double x : row) squares += (x - mean) * (x - mean);
    const double deviation = std::sqrt(squares / row.size() + op.epsilon);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = (row[i] - mean) / deviation * (scale.empty() ? 1 : scale[i]) + (bias.empty() ? 0 : bias[i]);
    }
  });
}

}  // namespace nybble::reference
