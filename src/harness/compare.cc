#include "harness/compare.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace nybble::harness {

void Difference::add_error(double error, double expected) {
  if (error > largest_error_) {
    largest_error_ = error;
    largest_error_index_ = count_;
  }
  ++count_;
  unequal_count_ += error > 0 ? 1 : 0;
  error_sum_ += error;
  noise_energy_ += error * error;
  if (!std::isfinite(expected)) return;
  signal_energy_ += expected * expected;
  largest_expected_ = std::max(largest_expected_, std::abs(expected));
}

void Difference::add(double actual, double expected) {
  const bool same = actual == expected || (std::isnan(actual) && std::isnan(expected));
  const double error = same ? 0 : std::abs(actual - expected);
  add_error(std::isnan(error) ? INFINITY : error, expected);
}

void Difference::add(const Tensor& actual, const Tensor& expected) {
  if (const std::string mismatch = type_mismatch(actual, expected); !mismatch.empty())
    fail(ErrorKind::InvalidArgument, "the result {}", mismatch);
  const bool beyond_double = !is_float(actual.dtype()) && size_of(actual.dtype()) == 8;
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (beyond_double && actual.integer(i) != expected.integer(i)) {
      add_error(std::max(1.0, std::abs(actual.real(i) - expected.real(i))), expected.real(i));
    } else {
      add(actual.real(i), expected.real(i));
    }
  }
}

double Difference::snr_db() const {
  return noise_energy_ == 0 ? INFINITY : 10 * std::log10(signal_energy_ / noise_energy_);
}

double Difference::rms_expected() const { return count_ == 0 ? 0 : std::sqrt(signal_energy_ / count_); }

Difference compare(const Tensor& actual, const Tensor& expected) {
  Difference difference;
  difference.add(actual, expected);
  return difference;
}

std::string type_mismatch(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() == expected.dtype() && actual.shape() == expected.shape()) return "";
  return text("is {}{}, but should be {}{}", name_of(actual.dtype()), to_string(actual.shape()),
              name_of(expected.dtype()), to_string(expected.shape()));
}

}  // namespace nybble::harness
