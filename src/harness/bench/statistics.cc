#include "harness/bench/statistics.h"

#include <algorithm>
#include <cmath>

namespace nybble::bench {
namespace {

double quantile(const std::vector<double>& sorted, double share) {
  const double position = std::clamp(share, 0.0, 1.0) * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], position - below);
}

// Between the quantiles that lie `reach` to either side of the median, as a share of it.
double relative_width(const std::vector<double>& sorted, double reach) {
  const double median = quantile(sorted, 0.5);
  return median > 0 ? (quantile(sorted, 0.5 + reach) - quantile(sorted, 0.5 - reach)) / median : 0;
}

}  // namespace

Summary summarize(std::vector<double> samples) {
  std::ranges::sort(samples);
  return {quantile(samples, 0.5), samples[0], quantile(samples, 0.9), relative_width(samples, 0.25)};
}

// How many samples fall below the true median is binomial, whatever their distribution.
double median_uncertainty(std::vector<double> samples) {
  std::ranges::sort(samples);
  return relative_width(samples, 1.96 * 0.5 / std::sqrt(samples.size())) / 2;
}

}  // namespace nybble::bench
