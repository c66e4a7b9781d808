#include "quantize/statistics.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/npy.h"

namespace nybble::quantize {
namespace {

constexpr int kDroppedBits = 17;  // Leaves 6 of the mantissa: a bin is within 1.6% of its values.
constexpr uint32_t kKeys = 1U << (32 - kDroppedBits);
constexpr float kLargestValue = 1e15F;
constexpr int kSearchSteps = 160;
constexpr double kSearchShrink = 0.97;

}  // namespace

float Range::scale() const {
  return high > low ? std::max(static_cast<float>((high - low) / 255), kSmallestScale) : 1.0F / 255;
}

int Range::zero_point() const { return static_cast<int>(std::clamp(std::round(-low / scale()), 0.0, 255.0)); }

void Histogram::add(const Tensor& values) {
  std::vector<uint64_t> counts(kKeys);
  for (const auto& [key, count] : bins_) counts[key] = count;
  float low = 0;
  float high = 0;
  for (float value : std::span(values.data<float>(), values.size())) {
    ++counts[std::bit_cast<uint32_t>(value) >> kDroppedBits];
    low = std::min(low, value);
    high = std::max(high, value);
  }
  extremes_ = {std::min<double>(extremes_.low, low), std::max<double>(extremes_.high, high)};
  bins_.clear();
  for (uint32_t rank = 0; rank < kKeys; ++rank) {
    const uint32_t key = rank < kKeys / 2 ? kKeys - 1 - rank : rank - kKeys / 2;
    if (counts[key] == 0) continue;
    bins_.push_back({key, counts[key]});
    can_be_quantized_ &= std::abs(std::bit_cast<float>(key << kDroppedBits)) < kLargestValue;
  }
}

double Histogram::centre(const Bin& bin) const {
  const double middle = std::bit_cast<float>(bin.key << kDroppedBits | 1U << (kDroppedBits - 1));
  return std::clamp(middle, extremes_.low, extremes_.high);
}

double Histogram::squared_error(Range range) const {
  const double rounding = std::pow((range.high - range.low) / 255, 2) / 12;
  double error = 0;
  for (const Bin& bin : bins_) {
    const double value = centre(bin);
    const double clipped = value - std::clamp(value, range.low, range.high);
    // What is near zero rounds to it, and so cannot lose more than itself.
    error += static_cast<double>(bin.count) * (clipped * clipped + std::min(value * value, rounding));
  }
  return error;
}

double Histogram::noise_share(Range range) const {
  const double power = squared_error({});
  return power > 0 ? squared_error(range) / power : 0;
}

// Moves one end at a time.
Range Histogram::least_error_range() const {
  Range best = extremes_;
  double least = squared_error(best);
  for (double Range::* end : {&Range::high, &Range::low, &Range::high}) {
    Range trial = best;
    trial.*end = extremes_.*end;
    for (int step = 0; step < kSearchSteps && trial.*end != 0; ++step, trial.*end *= kSearchShrink) {
      const double error = squared_error(trial);
      if (error > 4 * least) break;
      if (error >= least) continue;
      least = error;
      best = trial;
    }
  }
  return best;
}

Range Histogram::percentile_range(double percentile) const {
  double total = 0;
  for (const Bin& bin : bins_) total += static_cast<double>(bin.count);
  auto end_of = [&](auto&& inwards, double extreme) {
    double skipped = 0;
    for (const Bin& bin : inwards) {
      if (skipped + static_cast<double>(bin.count) > total * (100 - percentile) / 100)
        return skipped == 0 ? extreme : centre(bin);
      skipped += static_cast<double>(bin.count);
    }
    return extreme;
  };
  const Range range{std::min(end_of(bins_, extremes_.low), 0.0),
                    std::max(end_of(bins_ | std::views::reverse, extremes_.high), 0.0)};
  return range.high - range.low > kSmallestScale ? range : extremes_;  // A sparse tensor would vanish.
}

Range Histogram::range(Method method, double percentile) const {
  if (method == Method::MinMax) return extremes_;
  return method == Method::Mse ? least_error_range() : percentile_range(percentile);
}

void ChannelMoments::add(const Tensor& values) {
  const Shape& shape = values.shape();
  const size_t axis = axis_ < 0 ? shape.size() - 1 : axis_;
  if (values.size() == 0) return;
  const int64_t channels = shape[axis];
  const int64_t inner = dense_strides(shape)[axis];
  sums_.resize(channels);
  squares_.resize(channels);
  std::vector<Range> ranges(channels);
  count_ += values.size() / channels;
  const Tensor reals = convert_saved_array(values, DType::F32);
  for (const auto* next = reals.data<float>(); next != reals.data<float>() + reals.size();) {
    for (int64_t channel = 0; channel < channels; ++channel, next += inner) {
      double sum = 0;
      double square = 0;
      Range range = ranges[channel];
      for (double value : std::span(next, inner)) {
        sum += value;
        square += value * value;
        range = {std::min(range.low, value), std::max(range.high, value)};
      }
      ranges[channel] = range;
      sums_[channel] += sum;
      squares_[channel] += square;
    }
  }
  ++samples_;
  extremes_.resize(channels);
  peak_sums_.resize(channels);
  for (int64_t c = 0; c < channels; ++c) {
    extremes_[c] = {std::min(extremes_[c].low, ranges[c].low), std::max(extremes_[c].high, ranges[c].high)};
    peak_sums_[c] += std::max(ranges[c].high, -ranges[c].low);
  }
}

std::vector<double> ChannelMoments::usual_peaks() const {
  std::vector<double> peaks = peak_sums_;
  for (double& peak : peaks) peak /= static_cast<double>(samples_);
  return peaks;
}

std::vector<float> ChannelMoments::averaged(const std::vector<double>& totals) const {
  std::vector<float> averages;
  for (double total : totals) averages.push_back(static_cast<float>(total / static_cast<double>(count_)));
  if (!std::ranges::all_of(averages, [](float value) { return std::isfinite(value); })) averages.clear();
  return averages;
}

}  // namespace nybble::quantize
