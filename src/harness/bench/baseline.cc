#include "harness/bench/baseline.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace nybble::bench {
namespace {

constexpr double kClockResolutionUs = 0.5;

// Whether `a` is longer than `b` times `allowance`, beyond the noise.
bool exceeds(const Summary& a, const Summary& b, double tolerance, double allowance = 1) {
  const double factor = 1 + tolerance + a.spread + b.spread;
  return a.median > b.median * factor * allowance + kClockResolutionUs &&
         a.minimum > std::min(b.minimum, b.median) * (1 + tolerance);
}

// How much longer the case's work takes at the device's ceilings of now than at those of then.
double device_drift(const Setup& setup, const CaseResult& then, const CaseResult& now) {
  const auto floor_then = compute_floor_us(now, {.setup = setup, .ceilings = then.ceilings});
  const auto floor_now = compute_floor_us(now, {.setup = setup, .ceilings = now.ceilings});
  return floor_then && floor_now ? *floor_now / *floor_then : 1;
}

Change change_between(const Summary& then, const Summary& now, double tolerance, double drift) {
  if (exceeds(now, then, tolerance))
    return exceeds(now, then, tolerance, drift) ? Change::Slower : Change::Inconclusive;
  if (!exceeds(then, now, tolerance)) return Change::Unchanged;
  return exceeds(then, now, tolerance, 1 / drift) ? Change::Faster : Change::Inconclusive;
}

auto fields_of(const Setup& setup) {
  using Field = std::pair<std::string_view, std::string>;
  const DeviceInfo& device = setup.device;
  return std::array{
      Field{"backend", device.backend},
      Field{"device", device.name},
      Field{"driver", device.driver},
      Field{"variant", device.variant},
      Field{"threads", std::to_string(device.threads)},
      Field{"precision", name_of(setup.precision)},
      Field{"cache", setup.rotation_bytes == 0 ? "warm" : text("cold ({} MiB)", setup.rotation_bytes >> 20)}};
}

}  // namespace

std::vector<std::string> setup_differences(const Setup& then, const Setup& now) {
  std::vector<std::string> differences;
  const auto old_fields = fields_of(then);
  const auto new_fields = fields_of(now);
  for (size_t i = 0; i < old_fields.size(); ++i) {
    const auto& [field, old_value] = old_fields[i];
    if (old_value != new_fields[i].second)
      differences.push_back(text("{}: '{}' then, '{}' now", field, old_value, new_fields[i].second));
  }
  return differences;
}

Comparison compare_with(const Report& baseline, const CaseResult& result, double tolerance) {
  const auto old = std::ranges::find(baseline.cases, result.name, &CaseResult::name);
  if (old == baseline.cases.end()) return {Change::NotCompared, "not in the baseline"};
  if (!old->verified() || !result.verified()) return {Change::NotCompared, "no time"};
  if (result.too_few_runs()) return {Change::NotCompared, "unreliable"};
  if (old->description != result.description) return {Change::NotCompared, "different work"};

  const double drift = device_drift(baseline.setup, *old, result);
  Comparison gravest{Change::NotCompared, "no time"};
  for (const auto& [label, time] : kCaseTimes) {
    const Summary& then = (*old).*time;
    const Summary& now = result.*time;
    if (then.median == 0) continue;
    const Change change = change_between(then, now, tolerance, drift);
    if (change <= gravest.change) continue;
    gravest = {change, text("{} {:+.1f}%", label, 100 * (now.median / then.median - 1))};
    if (change == Change::Inconclusive) gravest.detail += text(", peak kernels {:+.0f}%", 100 * (drift - 1));
  }
  return gravest;
}

}  // namespace nybble::bench
