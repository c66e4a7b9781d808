#pragma once

#include <cstdint>
#include <string>

#include "base/tensor.h"

namespace nybble::harness {

// How far values are from those expected. Equal infinities agree, and so do two NaNs; any other
// pair with a value that is not finite has an infinite error.
class Difference {
 public:
  void add(double actual, double expected);
  // Throws unless the types and shapes are the same. 64-bit integers are compared exactly.
  void add(const Tensor& actual, const Tensor& expected);

  int64_t count() const { return count_; }
  int64_t unequal_count() const { return unequal_count_; }
  double largest_error() const { return largest_error_; }
  int64_t largest_error_index() const { return largest_error_index_; }  // Among all that were added.
  double mean_error() const { return count_ == 0 ? 0 : error_sum_ / count_; }
  double snr_db() const;  // Infinite if there is no error.
  // Of the finite expected values.
  double largest_expected() const { return largest_expected_; }
  double rms_expected() const;

 private:
  void add_error(double error, double expected);

  int64_t count_ = 0;
  int64_t unequal_count_ = 0;
  int64_t largest_error_index_ = 0;
  double largest_error_ = 0;
  double largest_expected_ = 0;
  double error_sum_ = 0;
  double noise_energy_ = 0;
  double signal_energy_ = 0;
};

Difference compare(const Tensor& actual, const Tensor& expected);
// "is float32[2], but should be float32[3]", or empty if the types and shapes are the same.
std::string type_mismatch(const Tensor& actual, const Tensor& expected);

}  // namespace nybble::harness
