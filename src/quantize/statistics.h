// What calibration remembers about a tensor, in memory that does not grow with the data.
#pragma once

#include <cmath>
#include <vector>

#include "base/tensor.h"
#include "quantize/options.h"

namespace nybble::quantize {

// The interval that uint8 is spread over. It always holds 0, which padding needs to be exact.
struct Range {
  double low = 0;
  double high = 0;

  float scale() const;
  int zero_point() const;
};

// Keeps the product of two scales a normal float32.
constexpr float kSmallestScale = 1e-18F;

// Bins are the leading bits of a float32, so no range need be known in advance, one pass is
// enough, and the order of the samples does not matter.
class Histogram {
 public:
  void add(const Tensor& values);  // float32.

  bool can_be_quantized() const { return can_be_quantized_; }  // Not if it has NaNs or is a mask.
  Range range(Method method, double percentile) const;
  double noise_share(Range range) const;  // The power of the rounding error over that of the values.

 private:
  struct Bin {
    uint32_t key;
    uint64_t count;
  };

  double centre(const Bin& bin) const;
  double squared_error(Range range) const;
  Range least_error_range() const;
  Range percentile_range(double percentile) const;

  std::vector<Bin> bins_;  // Those that are not empty, by value.
  Range extremes_;
  bool can_be_quantized_ = true;
};

// The mean, mean square and range at each position of one axis.
class ChannelMoments {
 public:
  explicit ChannelMoments(int axis = -1) : axis_(axis) {}

  void add(const Tensor& values);

  // Both are empty if nothing finite was seen.
  std::vector<float> means() const { return averaged(sums_); }
  std::vector<float> mean_squares() const { return averaged(squares_); }
  const std::vector<Range>& extremes() const { return extremes_; }
  // The mean over the samples of each one's largest magnitude.
  std::vector<double> usual_peaks() const;

 private:
  std::vector<float> averaged(const std::vector<double>& totals) const;

  int axis_;
  int64_t count_ = 0;
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::vector<Range> extremes_;
  int64_t samples_ = 0;
  std::vector<double> peak_sums_;
};

inline double decibels_of_noise_share(double share) { return -10 * std::log10(share); }

}  // namespace nybble::quantize
