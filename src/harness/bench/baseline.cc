#include "harness/bench/baseline.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace nybble::bench {
namespace {

constexpr double kClockResolutionUs = 0.5;

bool exceeds(const Summary& a, const Summary& b, double tolerance) {
  const double factor = 1 + std::max(tolerance, a.spread + b.spread);
  return a.median > b.median * factor + kClockResolutionUs &&
         a.minimum > std::min(b.minimum, b.median) * (1 + tolerance);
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

  std::optional<Comparison> found;
  for (const auto& [label, time] : {std::pair{"compute", &CaseResult::compute},
                                    {"total", &CaseResult::total},
                                    {"wall", &CaseResult::wall}}) {
    const Summary& then = (*old).*time;
    const Summary& now = result.*time;
    if (then.median == 0) continue;
    const std::string detail = text("{} {:+.1f}%", label, 100 * (now.median / then.median - 1));
    if (exceeds(now, then, tolerance)) return {Change::Slower, detail};
    if (!found) found = {exceeds(then, now, tolerance) ? Change::Faster : Change::Unchanged, detail};
  }
  return found.value_or(Comparison{Change::NotCompared, "no time"});
}

}  // namespace nybble::bench
