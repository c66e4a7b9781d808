#include "quantize/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "quantize/lanes.h"

namespace nybble::quantize {
namespace {

// Each feature's power is raised by this share of itself, and more when there are few rows to go by. A share
// of the mean power would drown all else in a layer with a few huge activations.
constexpr double kLeastDamping = 0.01;
constexpr double kDampingPerFeaturePerRow = 0.3;
constexpr double kIdleFeaturePower = 0.02;  // Of the median. Other data may wake it.
constexpr double kRowsOfDoubt = 8;          // Of the median power, which are added to each feature's.
constexpr float kLargestRowFactor = 8;
constexpr double kLeastScalingGain = 1.08;  // The input's division is one more step in each run.
constexpr int64_t kSampledColumns = 64;

template <class Real>
Real median_of(std::vector<Real> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

// A group's step follows its largest weight, and each weight's error follows the step.
double predicted_cost(const Tensor& columns, const std::vector<float>& costs,
                      const std::vector<float>& factors, int64_t group_size) {
  const int64_t width = columns.shape()[1];
  double total = 0;
  for (int64_t first = 0; first < std::ssize(costs); first += group_size) {
    std::vector<float> peaks(width);
    double cost = 0;
    for (int64_t k = first; k < std::min<int64_t>(first + group_size, std::ssize(costs)); ++k) {
      cost += costs[k] / (factors[k] * factors[k]);
      for (int64_t n = 0; n < width; ++n)
        peaks[n] = std::max(peaks[n], std::abs(columns.data<float>()[k * width + n]) * factors[k]);
    }
    total += cost * std::inner_product(peaks.begin(), peaks.end(), peaks.begin(), 0.0);
  }
  return total;
}

Tensor some_columns(const Tensor& matrix) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const int64_t count = std::min(columns, kSampledColumns);
  Tensor part(DType::F32, {depth, count});
  for (int64_t i = 0; i < part.size(); ++i)
    part.mutable_data<float>()[i] = matrix.data<float>()[i / count * columns + i % count * columns / count];
  return part;
}

// Each row's sum of squares.
std::vector<float> row_powers(const Tensor& matrix) {
  const int64_t columns = matrix.shape()[1];
  std::vector<float> powers;
  for (const auto* row = matrix.data<float>(); row != matrix.data<float>() + matrix.size(); row += columns)
    powers.push_back(std::inner_product(row, row + columns, row, 0.0F));
  return powers;
}

// Replaces the levels of a rounded matrix, and keeps its scales and zero points.
class FeedbackRounder {
 public:
  FeedbackRounder(const Tensor& weights, const Grouping& grouping, const ErrorFeedback& feedback,
                  std::span<const float> row_factors, Rounded& result)
      : weights_(weights),
        grouping_(grouping),
        feedback_(feedback),
        row_factors_(row_factors),
        result_(result),
        depth_(weights.shape()[0]),
        columns_(weights.shape()[1]),
        width_(round_up(columns_, kStripWidth)),
        groups_(ceil_div(depth_, grouping.group_size)),
        scales_(zero_matrix(groups_, width_)),
        zero_points_(zero_matrix(groups_, width_)),
        errors_(Tensor(DType::F32, {depth_, width_})),
        noises_(width_ / kStripWidth) {
    for (int64_t n = 0; n < columns_; ++n) {
      for (int64_t g = 0; g < groups_; ++g) {
        scales_.mutable_data<float>()[g * width_ + n] =
            static_cast<float>(result.scales.real(n * groups_ + g));
        const int zero_point =
            result.zero_points
                ? result.zero_points->data<uint8_t>()[n * ceil_div(groups_, 2) + g / 2] >> (g % 2 * 4) & 15
                : 8;
        zero_points_.mutable_data<float>()[g * width_ + n] = static_cast<float>(zero_point);
      }
    }
  }

  // Returns the power of the error at the product's outputs.
  double run(LinearAlgebra& algebra) {
    for (int64_t bottom = depth_; bottom > 0; bottom -= kBlockRows) {
      const int64_t top = std::max<int64_t>(bottom - kBlockRows, 0);
      const Tensor later(DType::F32, {depth_ - bottom, width_}, errors_.data<float>() + bottom * width_,
                         nullptr);
      Tensor shifts =
          bottom == depth_
              ? zero_matrix(bottom - top, width_)
              : algebra.multiply(submatrix(feedback_.factors, top, bottom, bottom, depth_), later);
      algebra.threads().for_each(width_ / kStripWidth, [&](int64_t strip) {
        for (int64_t row = bottom - 1; row >= top; --row)
          round_strip(row, bottom, strip * kStripWidth, shifts.mutable_data<float>() + (row - top) * width_);
      });
    }
    return std::accumulate(noises_.begin(), noises_.end(), 0.0);
  }

 private:
  // `shifts` has what the rows from `bottom` on ask of this one.
  void round_strip(int64_t row, int64_t bottom, int64_t left, float* shifts) {
    const int64_t k = feedback_.order[row];
    const int64_t count = std::min(kStripWidth, columns_ - left);
    float* errors = errors_.mutable_data<float>() + row * width_ + left;
    const float* factors = feedback_.factors.data<float>() + row * feedback_.factors.shape()[1];
    if (row + 1 < bottom)
      add_rows(shifts + left, factors + row + 1, errors + width_, bottom - row - 1, width_);

    float values[kStripWidth] = {};
    float levels[kStripWidth];
    std::copy_n(weights_.data<float>() + k * columns_ + left, count, values);
    const int64_t group = k / grouping_.group_size * width_ + left;
    Lanes noise{};
    for (int64_t i = 0; i < kStripWidth; i += kLanes) {
      const Lanes step = lanes_at(scales_.data<float>() + group + i) / row_factors_[k];
      const Lanes zero = lanes_at(zero_points_.data<float>() + group + i);
      const Lanes target = lanes_at(values + i) + lanes_at(shifts + left + i);
      const Lanes level = step == 0 ? Lanes{} : rounded(clamped(target / step, -zero, 15 - zero));
      lanes_at(levels + i) = level + zero;
      lanes_at(errors + i) = lanes_at(values + i) - level * step;
      noise += (target - level * step) * (target - level * step);
    }
    noises_[left / kStripWidth] +=
        static_cast<double>(noise[0] + noise[1] + noise[2] + noise[3]) * feedback_.costs[k];
    const int64_t row_bytes = groups_ * grouping_.group_size / 2;
    const int shift = k % 2 == 0 ? 0 : 4;
    uint8_t* byte = result_.levels.mutable_data<uint8_t>() + left * row_bytes + k / 2;
    for (int64_t i = 0; i < count; ++i, byte += row_bytes)
      *byte = (*byte & (0xF0 >> shift)) | static_cast<int>(levels[i]) << shift;
  }

  const Tensor& weights_;
  const Grouping& grouping_;
  const ErrorFeedback& feedback_;
  std::span<const float> row_factors_;
  Rounded& result_;
  int64_t depth_, columns_, width_, groups_;
  Tensor scales_, zero_points_;  // [groups,width]
  Tensor errors_;                // With its rows in the feedback's order.
  std::vector<double> noises_;   // By strip.
};

}  // namespace

std::optional<ErrorFeedback> error_feedback(const Covariance& covariance, const LinearAlgebra& algebra) {
  const int64_t depth = covariance.width;
  const auto* sums = covariance.sums.data<float>();
  std::vector<double> powers(depth);
  for (int64_t k = 0; k < depth; ++k) powers[k] = sums[k * depth + k];
  const double mean = std::accumulate(powers.begin(), powers.end(), 0.0) / static_cast<double>(depth);
  if (!std::isnormal(mean)) return {};
  const auto rows = static_cast<double>(covariance.rows);
  const double idle =
      (kIdleFeaturePower + kRowsOfDoubt / rows) * (median_of(powers) > 0 ? median_of(powers) : mean);
  const double scarcity = static_cast<double>(depth) / rows;
  const double damping = kLeastDamping + kDampingPerFeaturePerRow * scarcity * std::max(scarcity, 1.0);

  const int64_t size = round_up(depth, kStripWidth);
  ErrorFeedback feedback{std::vector<int64_t>(depth), zero_matrix(size, size), std::vector<float>(depth),
                         std::vector<float>(depth)};
  std::vector<int64_t>& order = feedback.order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t k) { return powers[k]; });
  // With a diagonal of ones, float32 is precise enough for the factorisation.
  std::vector<float> roots;
  for (int64_t k : order) roots.push_back(static_cast<float>(std::sqrt(powers[k] * (1 + damping) + idle)));
  auto* factors = feedback.factors.mutable_data<float>();
  for (int64_t i = 0; i < size; ++i) {
    factors[i * size + i] = 1;
    for (int64_t j = i + 1; j < depth; ++j)
      factors[i * size + j] = sums[order[i] * depth + order[j]] / (roots[i] * roots[j]);
  }
  if (!algebra.cholesky(feedback.factors)) return {};
  for (int64_t i = 0; i < depth; ++i) {
    const float diagonal = factors[i * size + i] * roots[i];
    for (int64_t j = i; j < depth; ++j) factors[i * size + j] *= roots[j] / diagonal;
    feedback.powers[order[i]] = static_cast<float>(roots[i] / mean * roots[i]);
    feedback.costs[order[i]] = static_cast<float>(diagonal / mean * diagonal);
  }
  return feedback;
}

// A row should grow with its cost, and shrink with the size of its weights. A small grid finds how fast.
std::vector<float> choose_row_factors(std::span<const Tensor> matrices, const ErrorFeedback& feedback,
                                      int group_size) {
  const std::vector<float>& costs = feedback.costs;
  std::vector<Tensor> parts;
  std::vector<double> plain;
  std::vector<float> sizes(costs.size(), 1e-3F);
  for (const Tensor& matrix : matrices) {
    if (matrix.shape()[1] < kSampledColumns) return {};  // The factors would be a large part of its size.
    parts.push_back(some_columns(matrix));
    plain.push_back(predicted_cost(parts.back(), costs, std::vector<float>(costs.size(), 1), group_size));
    const std::vector<float> powers = row_powers(matrix);
    const float usual = median_of(powers);
    if (!std::isnormal(usual)) return {};
    for (size_t k = 0; k < sizes.size(); ++k)
      sizes[k] += powers[k] / usual / static_cast<float>(matrices.size());
  }
  const float usual_cost = median_of(costs);
  std::vector<float> best;
  double least = static_cast<double>(matrices.size()) / kLeastScalingGain;
  for (const float by_cost : {0.1F, 0.175F, 0.25F, 0.35F}) {
    for (const float by_size : {0.0F, 0.25F, 0.4F}) {
      std::vector<float> factors;
      for (size_t k = 0; k < costs.size(); ++k) {
        const float factor = std::pow(costs[k] / usual_cost, by_cost) / std::pow(sizes[k], by_size);
        factors.push_back(std::clamp(factor, 1 / kLargestRowFactor, kLargestRowFactor));
      }
      double cost = 0;
      for (size_t i = 0; i < parts.size(); ++i)
        cost += predicted_cost(parts[i], costs, factors, group_size) / plain[i];
      if (!(cost < least)) continue;
      least = cost;
      best = std::move(factors);
    }
  }
  return best;
}

Rounded round_with_feedback(const Tensor& weights, const Grouping& grouping, const ErrorFeedback& feedback,
                            std::span<const float> row_factors, LinearAlgebra& algebra) {
  const int64_t columns = weights.shape()[1];
  std::vector<float> factors(row_factors.begin(), row_factors.end());
  factors.resize(weights.shape()[0], 1);
  Tensor scaled = weights.clone();
  std::vector<float> importance;
  for (size_t k = 0; k < factors.size(); ++k) {
    for (float& weight : std::span(scaled.mutable_data<float>() + k * columns, columns)) weight *= factors[k];
    importance.push_back(feedback.costs[k] / (factors[k] * factors[k]));
  }
  Rounded result = round_in_groups(scaled, false, grouping, importance, algebra.threads());
  scaled = {};
  const double noise = FeedbackRounder(weights, grouping, feedback, factors, result).run(algebra);
  const std::vector<float> sizes = row_powers(weights);
  const double signal = std::inner_product(sizes.begin(), sizes.end(), feedback.powers.begin(), 0.0);
  result.noise_share = signal > 0 ? noise / signal : 0;
  return result;
}

}  // namespace nybble::quantize
