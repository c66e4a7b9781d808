// Holds a result to its Tolerance.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "harness/compare.h"
#include "harness/tolerance.h"

namespace nybble::harness {
namespace {

constexpr double kStoredRelative = 1e-3;
constexpr double kStoredAbsolute = 1e-7;
constexpr double kShareOfTies = 0.005;  // Of the values, at one rounding.

double typical_size(const Difference& difference, const Tolerance& tolerance) {
  return std::max(difference.rms_expected(), tolerance.least_typical_size);
}

// The distance between two levels of a quantized result.
double step_of(const Tensor& expected) {
  if (!is_float(expected.dtype())) return 1;
  double low = 0;
  double high = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected.real(i))) continue;
    low = std::min(low, expected.real(i));
    high = std::max(high, expected.real(i));
  }
  return (high - low) / 254;  // Rounding the zero point may leave one level unused.
}

// Ties are rare, but each one disturbs more of the next layer's, until all differ by noise.
double steps_explained(const Tolerance& tolerance, double count) {
  const double share =
      std::min(kShareOfTies * std::pow(4, tolerance.roundings - 1), tolerance.roundings / 4.0);
  return share * count + (tolerance.stored ? 0 : std::min(tolerance.roundings, 2));
}

}  // namespace

std::string complaint_about(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance,
                            std::span<const int64_t> positions) {
  if (std::string mismatch = type_mismatch(actual, expected); !mismatch.empty()) return mismatch;
  const Difference whole = compare(actual, expected);
  if (whole.unequal_count() == 0) return "";
  auto describe = [&](int64_t i, double allowed) {
    auto spelled = [&](const Tensor& tensor) {
      return is_float(tensor.dtype()) ? text("{:.9g}", tensor.real(i)) : text("{}", tensor.integer(i));
    };
    return text("has {} at element {}, but should have {} within {:.3g}", spelled(actual),
                positions.empty() ? i : positions[i], spelled(expected), allowed);
  };
  const bool is_real = is_float(expected.dtype());
  if (!is_real && tolerance.roundings == 0 && tolerance.of_largest == 0)
    return describe(whole.largest_error_index(), 0);

  const auto count = static_cast<double>(expected.size());
  const double typical = typical_size(whole, tolerance);
  const double step = tolerance.roundings > 0 ? step_of(expected) : 0;
  const MeanTies& mean = tolerance.mean_ties;
  double mean_ties_left = (mean.share - kShareOfTies) * count;
  double steps_off = 0;
  double noise = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    Difference one;
    one.add(actual.real(i), expected.real(i));
    const double error = one.largest_error();
    const double foreseen = std::max(
        tolerance.absolute,
        is_real && tolerance.stored ? kStoredAbsolute + kStoredRelative * one.largest_expected() : 0);
    if (error <= foreseen) continue;
    if (std::abs(error - mean.step) < mean.step / 100 && --mean_ties_left >= 0) continue;
    noise += error * error / count;
    const double allowed = std::max({foreseen, tolerance.relative * (one.largest_expected() + typical),
                                     tolerance.of_largest * whole.largest_expected()});
    if (error <= allowed) continue;
    const double limit = allowed + tolerance.roundings * step;
    if (error > limit) return describe(i, limit);
    steps_off += (error - allowed) / step;
  }
  if (const double limit = steps_explained(tolerance, count); steps_off > limit)
    return text("is off by {:.1f} quantization steps in all, but ties explain at most {:.1f}", steps_off,
                limit);
  if (std::isinf(tolerance.noise) || noise <= tolerance.noise * typical * typical) return "";
  return text("has an SNR of {:.1f} dB, but needs {:.1f}", whole.snr_db(), -10 * std::log10(tolerance.noise));
}

std::string complaint_about_snr(const Tensor& actual, const Tensor& in_float, double least_db,
                                const Tolerance& tolerance) {
  if (std::string mismatch = type_mismatch(actual, in_float); !mismatch.empty()) return mismatch;
  const Difference difference = compare(actual, in_float);
  if (!is_float(actual.dtype()) || difference.unequal_count() == 0) return "";
  const double credit_db = 20 * std::log10(typical_size(difference, tolerance) / difference.rms_expected());
  if (difference.snr_db() + credit_db >= least_db) return "";
  return text("has an SNR of {:.1f} dB against float, but needs {:.1f}", difference.snr_db(), least_db);
}

}  // namespace nybble::harness
