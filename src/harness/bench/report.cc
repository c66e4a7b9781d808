#include "harness/bench/report.h"

#include <algorithm>
#include <array>

namespace nybble::bench {

// Judged by arithmetic, since the memory's bandwidth varies with whatever else the machine does.
bool CaseResult::disturbed(const Ceilings& best) const {
  constexpr double kLeastShare = 0.75;
  return ceilings.contains(Resource::Float32) && best.contains(Resource::Float32) &&
         ceilings.at(Resource::Float32) < kLeastShare * best.at(Resource::Float32);
}

Work CaseResult::work() const {
  Work sum;
  for (const KernelResult& kernel : kernels) {
    if (kernel.work.role != Role::Compute) continue;
    sum.flops += kernel.work.flops;
    sum.bytes += kernel.work.bytes;
  }
  return sum;
}

double CaseResult::role_us(Role role) const {
  double sum = 0;
  for (const KernelResult& kernel : kernels) sum += kernel.work.role == role ? kernel.time.median : 0;
  return sum;
}

bool Report::unreliable() const { return std::ranges::any_of(cases, &CaseResult::too_few_runs); }

Ceilings best_ceilings(const std::vector<CaseResult>& cases, Ceilings others) {
  for (const CaseResult& result : cases) {
    for (const auto& [resource, peak] : result.ceilings) others[resource] = std::max(others[resource], peak);
  }
  return others;
}

Resource arithmetic_of(const KernelResult& kernel, const Report& report) {
  if (kernel.work.integer) return Resource::Int8;
  const bool may_use_halves =
      report.setup.precision == Precision::Fast && report.ceilings.contains(Resource::Float16);
  return may_use_halves ? Resource::Float16 : Resource::Float32;
}

std::optional<Floor> floor_of(const KernelResult& kernel, const Report& report) {
  const Resource arithmetic = arithmetic_of(kernel, report);
  if (kernel.work.role == Role::Transfer || kernel.backend != report.setup.device.backend ||
      !report.ceilings.contains(Resource::Memory) || !report.ceilings.contains(arithmetic)) {
    return std::nullopt;
  }
  const double memory_us = kernel.work.bytes / report.ceilings.at(Resource::Memory);
  const double arithmetic_us = kernel.work.flops / report.ceilings.at(arithmetic);
  return arithmetic_us > memory_us ? Floor{arithmetic_us, arithmetic} : Floor{memory_us, Resource::Memory};
}

std::optional<double> roofline_share(const KernelResult& kernel, const Report& report) {
  const std::optional<Floor> floor = floor_of(kernel, report);
  if (!floor || floor->us == 0 || kernel.time.median == 0) return std::nullopt;
  return floor->us / kernel.time.median;
}

std::optional<double> compute_floor_us(const CaseResult& result, const Report& report) {
  double floor_us = 0;
  for (const KernelResult& kernel : result.kernels) {
    if (kernel.work.role != Role::Compute) continue;
    const std::optional<Floor> floor = floor_of(kernel, report);
    if (!floor) return std::nullopt;
    floor_us += floor->us;
  }
  return floor_us > 0 ? std::optional(floor_us) : std::nullopt;
}

std::optional<double> roofline_share(const CaseResult& result, const Report& report) {
  const std::optional<double> floor_us = compute_floor_us(result, report);
  if (!floor_us || result.compute.median == 0) return std::nullopt;
  return *floor_us / result.compute.median;
}

std::string_view name_of(Resource resource) {
  static constexpr std::array<std::string_view, 4> kNames = {"memory", "float32", "float16", "int8"};
  return kNames[static_cast<size_t>(resource)];
}

std::string_view name_of(Change change) {
  static constexpr std::array<std::string_view, 5> kNames = {"not compared", "unchanged", "inconclusive",
                                                             "faster", "slower"};
  return kNames[static_cast<size_t>(change)];
}

std::string_view name_of(Precision precision) { return precision == Precision::Fast ? "fast" : "exact"; }

}  // namespace nybble::bench
