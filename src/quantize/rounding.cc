#include "quantize/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/npy.h"
#include "quantize/lanes.h"
#include "quantize/statistics.h"

namespace nybble::quantize {
namespace {

constexpr int kLargestGroup = 256;
constexpr int64_t kColumnsPerTask = 32;  // Whole cache lines of a [K,N] matrix.
// Calibration data is only a sample, so an input that it leaves idle still counts for something.
constexpr float kImportanceFloor = 0.1F;

struct Fit {
  float scale = 0;
  int zero_point = 0;
  float explained = -1;  // How much of the group's weighted power it keeps.
};

// One group, divided by its largest magnitude and padded with zeros.
class Group {
 public:
  Group(std::span<const float> values, const float* importance, const Grouping& grouping)
      : grouping_(grouping), top_((1 << grouping.bits) - 1) {
    const auto [low, high] = std::ranges::minmax(values);
    magnitude_ = std::max({-low, high, kSmallestScale});
    low_ = std::min(low, 0.0F) / magnitude_;
    high_ = std::max(high, 0.0F) / magnitude_;
    for (int i = 0; i < grouping.group_size; ++i) {
      const bool present = i < std::ssize(values);
      values_[i / kLanes][i % kLanes] = present ? values[i] / magnitude_ : 0;
      importance_[i / kLanes][i % kLanes] = present ? importance[i] : 0;
    }
  }

  Fit fit() const {
    const int middle = (top_ + 1) / 2;
    if (high_ - low_ < 1e-3F) return {0, middle};
    Fit best = grouping_.symmetric ? symmetric_fit(middle) : asymmetric_fit();
    best.scale *= magnitude_;
    return best;
  }

 private:
  // There is one more negative level than positive. The scale's sign gives it to the extreme value.
  Fit symmetric_fit(int middle) const {
    const float extreme = high_ > -low_ ? high_ : low_;
    if (grouping_.bits == 8) return {1.0F / 127, middle};
    Fit best{extreme / static_cast<float>(-middle), middle};
    for (int step = -10; grouping_.search && step <= 10; ++step) {
      consider(-(static_cast<float>(middle) + 0.15F * static_cast<float>(step)) / extreme, middle, best);
      if (step % 2 == 0) consider((7 + 0.1F * static_cast<float>(step)) / extreme, middle, best);
    }
    return best;
  }

  Fit asymmetric_fit() const {
    const float width = high_ - low_;
    const float ideal_zero = -low_ / width * static_cast<float>(top_);
    Fit best{width / static_cast<float>(top_), static_cast<int>(rounded(ideal_zero))};
    const int below = std::min(static_cast<int>(ideal_zero), top_ - 1);
    for (int step = -8; grouping_.search && step <= 10; ++step) {
      for (int zero_point : {below, below + 1})
        consider((static_cast<float>(top_) + 0.25F * static_cast<float>(step)) / width, zero_point, best);
    }
    return best;
  }

  // Rounds at one trial spacing, then finds the best scale for those levels by least squares.
  void consider(float levels_per_unit, int zero_point, Fit& best) const {
    const Lanes lowest = Lanes{} - static_cast<float>(zero_point);
    const Lanes highest = lowest + static_cast<float>(top_);
    Lanes crosses{};
    Lanes squares{};
    for (int i = 0; i < grouping_.group_size / kLanes; ++i) {
      const Lanes levels = clamped(rounded(values_[i] * levels_per_unit), lowest, highest);
      crosses += importance_[i] * levels * values_[i];
      squares += importance_[i] * levels * levels;
    }
    const float cross = crosses[0] + crosses[1] + crosses[2] + crosses[3];
    const float square = squares[0] + squares[1] + squares[2] + squares[3];
    if (square > 0 && cross * cross > best.explained * square)
      best = {cross / square, zero_point, cross * cross / square};
  }

  const Grouping& grouping_;
  int top_;
  float magnitude_, low_, high_;
  Lanes values_[kLargestGroup / kLanes];
  Lanes importance_[kLargestGroup / kLanes];
};

std::vector<float> normalised(std::span<const float> importance, int64_t depth) {
  std::vector<float> weights(depth, 1);
  const double mean = std::accumulate(importance.begin(), importance.end(), 0.0) / static_cast<double>(depth);
  for (int64_t k = 0; mean > 0 && k < depth; ++k)
    weights[k] = static_cast<float>(importance[k] / mean) + kImportanceFloor;
  return weights;
}

void pack(uint8_t* row, int64_t position, int bits, int level) {
  row[position * bits / 8] |= level << (position * bits % 8);
}

}  // namespace

bool is_finite(const Tensor& weights) {
  const Tensor reals = convert_saved_array(weights, DType::F32);
  return std::all_of(reals.data<float>(), reals.data<float>() + reals.size(),
                     [](float value) { return std::isfinite(value); });
}

Rounded round_by_channel(const Tensor& weights, std::optional<int> axis, std::span<const float> floors) {
  const Tensor reals = convert_saved_array(weights, DType::F32);
  const int64_t channels = axis ? weights.shape()[*axis] : 1;
  const int64_t inner = axis ? dense_strides(weights.shape())[*axis] : weights.size();
  Rounded result{Tensor(DType::I8, weights.shape()), Tensor(DType::F32, axis ? Shape{channels} : Shape{})};
  const auto* values = reals.data<float>();
  auto* scales = result.scales.mutable_data<float>();
  auto for_each_value = [&](auto visit) {
    for (int64_t start = 0; start < weights.size();) {
      for (int64_t channel = 0; channel < channels; ++channel, start += inner) {
        for (int64_t i = start; i < start + inner; ++i) visit(i, scales[channel]);
      }
    }
  };
  for (int64_t channel = 0; channel < channels; ++channel)
    scales[channel] = std::max(floors.empty() ? 0 : floors[channel], kSmallestScale) * 127;
  for_each_value([&](int64_t i, float& largest) { largest = std::max(largest, std::abs(values[i])); });
  for (int64_t channel = 0; channel < channels; ++channel) scales[channel] /= 127;

  double noise = 0;
  double power = 0;
  auto* levels = result.levels.mutable_data<int8_t>();
  for_each_value([&](int64_t i, float scale) {
    const float level = rounded(values[i] / scale);
    const double error = level * scale - values[i];
    levels[i] = static_cast<int8_t>(level);
    noise += error * error;
    power += static_cast<double>(values[i]) * values[i];
  });
  result.noise_share = power > 0 ? noise / power : 0;
  return result;
}

Rounded unfilled_groups(int64_t depth, int64_t columns, const Grouping& grouping) {
  const int64_t groups = ceil_div(depth, grouping.group_size);
  Rounded result{Tensor(DType::U8, {columns, groups, grouping.group_size * grouping.bits / 8}),
                 Tensor(grouping.scale_type, {columns, groups})};
  if (!grouping.symmetric)
    result.zero_points = Tensor(DType::U8, {columns, ceil_div(groups * grouping.bits, 8)});
  return result;
}

Rounded round_in_groups(const Tensor& weights, bool transposed, const Grouping& grouping,
                        std::span<const float> importance, ThreadPool& threads) {
  const Tensor reals = convert_saved_array(weights, DType::F32);
  const int64_t columns = weights.shape()[transposed ? 0 : 1];
  const int64_t depth = weights.shape()[transposed ? 1 : 0];
  const int64_t size = grouping.group_size;
  const int64_t groups = ceil_div(depth, size);
  const int bits = grouping.bits;
  const std::vector<float> emphasis = normalised(importance, depth);
  Rounded result = unfilled_groups(depth, columns, grouping);
  std::fill_n(result.levels.mutable_data<uint8_t>(), result.levels.size(), 0);
  if (result.zero_points)
    std::fill_n(result.zero_points->mutable_data<uint8_t>(), result.zero_points->size(), 0);
  std::vector<double> noises(columns);
  std::vector<double> powers(columns);

  auto round_group = [&](int64_t n, int64_t g) {
    std::array<float, kLargestGroup> values{};
    const int64_t count = std::min(size, depth - g * size);
    for (int64_t i = 0, k = g * size; i < count; ++i, ++k)
      values[i] = reals.data<float>()[transposed ? n * depth + k : k * columns + n];
    const Fit fit = Group({values.data(), static_cast<size_t>(count)}, &emphasis[g * size], grouping).fit();
    result.scales.set_real(n * groups + g, fit.scale);
    const auto scale = static_cast<float>(result.scales.real(n * groups + g));  // As float16 rounds it.
    if (result.zero_points) {
      pack(result.zero_points->mutable_data<uint8_t>() + n * result.zero_points->shape()[1], g, bits,
           fit.zero_point);
    }
    const auto lowest = static_cast<float>(-fit.zero_point);
    const float highest = lowest + static_cast<float>((1 << bits) - 1);
    for (int64_t i = 0; i < size; ++i) {
      const float level = scale == 0 ? 0 : rounded(std::clamp(values[i] / scale, lowest, highest));
      pack(result.levels.mutable_data<uint8_t>(), (n * groups + g) * size + i, bits,
           static_cast<int>(level) + fit.zero_point);
      if (i >= count) continue;
      const double error = level * scale - values[i];
      noises[n] += error * error * emphasis[g * size + i];
      powers[n] += static_cast<double>(values[i]) * values[i] * emphasis[g * size + i];
    }
  };
  threads.for_each(ceil_div(columns, kColumnsPerTask), [&](int64_t task) {
    for (int64_t g = 0; g < groups; ++g) {
      for (int64_t n = task * kColumnsPerTask; n < std::min(columns, (task + 1) * kColumnsPerTask); ++n)
        round_group(n, g);
    }
  });
  const double power = std::accumulate(powers.begin(), powers.end(), 0.0);
  result.noise_share = power > 0 ? std::accumulate(noises.begin(), noises.end(), 0.0) / power : 0;
  return result;
}

}  // namespace nybble::quantize
