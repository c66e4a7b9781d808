#include "onnx/resize_taps.h"

#include <algorithm>
#include <cmath>

namespace nybble::onnx {
namespace {

class ResizedAxis {
 public:
  ResizedAxis(const Resampling& resampling, const Tensor& geometry, const Tensor& output)
      : resampling_(resampling),
        count_(output.shape().back()),
        taps_(resampling.taps()),
        last_(geometry.real(0) - 1),
        numerator_(geometry.real(1)),
        denominator_(geometry.real(2)),
        start_(geometry.size() > 3 ? geometry.real(3) : 0),
        end_(geometry.size() > 3 ? geometry.real(4) : 1) {}

  int64_t count() const { return count_; }
  int64_t taps() const { return taps_; }
  bool is_outside(double position) const { return position < 0 || position > last_; }
  int32_t inside(double position) const {
    return static_cast<int32_t>(position > 0 ? std::min(position, std::max(last_, 0.0)) : 0);
  }

  // Where in the input an output lies.
  double source_of(int64_t output) const {
    using enum Resampling::Mapping;
    const auto index = static_cast<double>(output), steps = static_cast<double>(count_ - 1);
    switch (resampling_.mapping) {
      case Asymmetric: return unscaled(index);
      case HalfPixelForNearest: return unscaled(index + 0.5);
      case PytorchHalfPixel: return count_ > 1 ? unscaled(index + 0.5) - 0.5 : 0;
      case HalfPixelSymmetric: return unscaled(index + 0.5) - 0.5 + (last_ + 1 - unscaled(steps + 1)) / 2;
      case AlignCorners: return count_ > 1 ? index * last_ / steps : 0;
      case CropAndResize:
        return (count_ > 1 ? index * last_ / steps : last_ / 2) * (end_ - start_) + start_ * last_;
      default: return unscaled(index + 0.5) - 0.5;
    }
  }

  double nearest_to(double exact) const {
    using enum Resampling::Rounding;
    const double position =
        static_cast<float>(exact);  // Scales are float32, and their error must not decide a tie.
    switch (resampling_.rounding) {
      case HalfDown: return std::ceil(position - 0.5);
      case HalfUp: return std::floor(position + 0.5);
      case Floor: return std::floor(position);
      case Ceil: return std::ceil(position);
      default: return numerator_ < denominator_ ? std::ceil(position) : std::floor(position);
    }
  }

  double first_tap(double position) const {
    return std::floor(position) + 1 - static_cast<double>(taps_) / 2;
  }

  // A stretched filter ends between two taps. One beyond that must not bring in a NaN.
  bool is_spare(double tap, double position) const {
    const double reach = resampling_.filter == Resampling::Filter::Cubic ? 2 : 1;
    return resampling_.squeeze < 1 && std::abs(tap - position) * resampling_.squeeze >= reach;
  }

  double weight_of(double tap, double position) const {
    if (resampling_.excludes_outside && is_outside(tap)) return 0;
    // It reads the nearest pixel again. With no weight at all, it would turn an infinity there into NaN.
    if (is_spare(tap, position)) return 1e-30;
    const double d = std::abs(tap - position) * resampling_.squeeze, a = resampling_.cubic_coefficient;
    if (resampling_.filter == Resampling::Filter::Linear) return 1 - d;
    return d < 1 ? (d * (a + 2) - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
  }

 private:
  double unscaled(double position) const { return position * denominator_ / numerator_; }

  Resampling resampling_;
  int64_t count_, taps_;
  double last_, numerator_, denominator_, start_, end_;
};

template <class T>
void fill_weights_as(const ResizedAxis& axis, T* output) {
  std::vector<double> weights(axis.taps());
  for (int64_t i = 0; i < axis.count(); ++i) {
    const double position = axis.source_of(i);
    double total = 0;
    for (double tap = axis.first_tap(position); double& weight : weights)
      total += weight = axis.weight_of(tap++, position);
    for (int64_t t = 0; t < axis.taps(); ++t)
      output[t * axis.count() + i] = static_cast<T>(weights[t] / total);
  }
}

}  // namespace

int64_t Resampling::taps() const {
  return filter == Filter::Nearest
             ? 1
             : 2 * static_cast<int64_t>(std::ceil((filter == Filter::Cubic ? 2 : 1) / squeeze));
}

void fill_positions(const Resampling& resampling, const Tensor& geometry, Tensor& output) {
  const ResizedAxis axis(resampling, geometry, output);
  auto* positions = output.mutable_data<int32_t>();
  for (int64_t i = 0; i < axis.count(); ++i) {
    const double position = axis.source_of(i);
    double tap = axis.taps() == 1 ? axis.nearest_to(position) : axis.first_tap(position);
    for (int64_t t = 0; t < axis.taps(); ++t, ++tap)
      positions[t * axis.count() + i] = axis.inside(axis.is_spare(tap, position) ? position + 0.5 : tap);
  }
}

void fill_weights(const Resampling& resampling, const Tensor& geometry, Tensor& output) {
  const ResizedAxis axis(resampling, geometry, output);
  output.dtype() == DType::F32 ? fill_weights_as(axis, output.mutable_data<float>())
                               : fill_weights_as(axis, output.mutable_data<double>());
}

void fill_outside(const Resampling& resampling, const Tensor& geometry, Tensor& output) {
  const ResizedAxis axis(resampling, geometry, output);
  for (int64_t i = 0; i < axis.count(); ++i)
    output.mutable_data<bool>()[i] = axis.is_outside(axis.source_of(i));
}

}  // namespace nybble::onnx
