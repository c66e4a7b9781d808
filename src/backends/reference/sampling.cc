#include <complex>
#include <numbers>

#include "backends/reference/kernels.h"
#include "base/cancel.h"
#include "ir/roi_taps.h"

namespace nybble::reference {
namespace {

// Positions are found in the tensors' own type, since their rounding decides the number of samples.
template <class T>
void align_regions(const RoiAlign& op, Operands operands, Tensor& output) {
  const Shape& shape = operands[0].shape;
  const int64_t channels = shape[3], bins = op.bins[0] * op.bins[1];
  RoiTaps<T> down, across;
  for (int64_t i = 0; i < output.size() / channels; ++i) {
    throw_if_cancelled();
    const int64_t region = i / bins, image = load_integer(DType::I32, operands[2].data, region);
    const T* box = static_cast<const T*>(operands[1].data) + 4 * region;
    down.find(op, box, 0, i % bins / op.bins[1], image >= 0 && image < shape[0] ? shape[1] : 0);
    across.find(op, box, 1, i % op.bins[1], shape[2]);
    const double samples = static_cast<double>(down.samples) * across.samples;
    const bool has_zero = samples == 0 || down.has_outside() || across.has_outside();
    for (int64_t c = 0; c < channels; ++c) {
      double result = op.largest && !has_zero ? -HUGE_VAL : 0;
      for (const auto& [y, y_weight] : down.taps) {
        for (const auto& [x, x_weight] : across.taps) {
          const double pixel = load_real(output.dtype(), operands[0].data,
                                         ((image * shape[1] + y) * shape[2] + x) * channels + c);
          result = apply_real(op.largest ? Opcode::Max : Opcode::Add, result, pixel * y_weight * x_weight);
        }
      }
      output.set_real((region * channels + c) * bins + i % bins,
                      op.largest || result == 0 ? result : result / samples);
    }
  }
}

}  // namespace

void compute(const PoolArgMax& op, Operands operands, Tensor& output) {
  const Operand& planes = operands[0];
  const int64_t height = planes.shape[1], width = planes.shape[2];
  const WindowAxis down = op.window[0].resolved(height), across = op.window[1].resolved(width);
  const Shape& shape = output.shape();
  for (int64_t i = 0; i < output.size(); ++i) {
    int64_t winner = -1;
    double best = 0;
    for (int64_t tap = 0; tap < down.size * across.size; ++tap) {
      const int64_t y =
          i / shape[2] % shape[1] * down.stride - down.pad_before + tap / across.size * down.dilation;
      const int64_t x =
          i % shape[2] * across.stride - across.pad_before + tap % across.size * across.dilation;
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      const double value =
          load_real(planes.dtype, planes.data, (i / shape[2] / shape[1] * height + y) * width + x);
      if (winner >= 0 && (value <= best || std::isnan(best))) continue;
      best = value;
      winner = y * width + x;
    }
    output.set_integer(i, std::max<int64_t>(winner, 0));
  }
}

void compute(const RoiAlign& op, Operands operands, Tensor& output) {
  output.dtype() == DType::F32 ? align_regions<float>(op, operands, output)
                               : align_regions<double>(op, operands, output);
}

void compute(const Fourier& op, Operands operands, Tensor& output) {
  const std::vector<double> signals = operands[0].reals(), window = operands[2].reals();
  const std::vector<int64_t> starts = operands[1].integers();
  const int64_t samples = operands[0].shape[1], parts = operands[0].shape[2];
  const int64_t length = std::ssize(window), bins = output.shape()[2];
  std::vector<std::complex<double>> roots;
  for (int64_t i = 0; i < length; ++i)
    roots.push_back(std::polar(1.0, (op.inverse ? 2 : -2) * std::numbers::pi * i / length));
  for (int64_t i = 0; i < output.size() / 2; ++i) {
    throw_if_cancelled();
    const int64_t signal = i / bins / std::ssize(starts), start = starts[i / bins % std::ssize(starts)];
    std::complex<double> sum;
    for (int64_t n = std::max<int64_t>(-start, 0); n < std::min(length, samples - start); ++n) {
      const double* sample = &signals[(signal * samples + start + n) * parts];
      sum += std::complex(sample[0], parts == 2 ? sample[1] : 0) * window[n] * roots[n * (i % bins) % length];
    }
    output.set_real(2 * i, sum.real());
    output.set_real(2 * i + 1, sum.imag());
  }
}

}  // namespace nybble::reference
