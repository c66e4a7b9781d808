// What a benchmark run found. docs/benchmarking.md explains each field.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/peaks.h"
#include "harness/bench/statistics.h"
#include "harness/bench/workload.h"

namespace nybble::bench {

// With fewer runs than these, a result is unreliable.
constexpr int kLeastWarmup = 3;
constexpr int kLeastIterations = 10;

// Bytes or operations a microsecond.
using Ceilings = std::map<Resource, double>;

struct KernelResult {
  std::string name;
  std::string backend;
  std::vector<std::string> nodes;
  Work work;
  Summary time;
};

// Inconclusive: the time has changed, but no more than the device's own speed has.
enum class Change { NotCompared, Unchanged, Inconclusive, Faster, Slower };

struct Comparison {
  Change change = Change::NotCompared;
  std::string detail;
};

struct CaseResult {
  std::string name;
  std::string description;
  Rotation rotation;
  Verdict verdict;
  // The rest stay empty unless the case is verified.
  int64_t warmup = 0;
  int64_t iterations = 0;
  bool steady = false;
  Summary compute, total, wall;
  std::vector<KernelResult> kernels;
  std::vector<ProfiledLaunch> typical_run;
  Ceilings ceilings;  // Measured just after the case: a shared or hot device is not always as fast.
  std::optional<Comparison> comparison;

  bool verified() const { return verdict.problem.empty(); }
  bool too_few_runs() const { return verified() && (warmup < kLeastWarmup || iterations < kLeastIterations); }
  bool disturbed(const Ceilings& best) const;  // The device was well below its best at the time.
  Work work() const;                           // Of the launches whose role is compute.
  double role_us(Role role) const;
};

constexpr std::pair<std::string_view, Summary CaseResult::*> kCaseTimes[] = {
    {"compute", &CaseResult::compute}, {"total", &CaseResult::total}, {"wall", &CaseResult::wall}};

// Times compare only between runs that agree on all of this.
struct Setup {
  DeviceInfo device;
  Precision precision = Precision::Exact;
  int64_t rotation_bytes = 0;  // What the copies of a case's data should add up to; 0 keeps it warm.
};

struct Report {
  Setup setup;
  std::string build;
  uint64_t seed = 0;
  Ceilings ceilings;
  std::vector<CaseResult> cases;

  bool unreliable() const;
};

Ceilings best_ceilings(const std::vector<CaseResult>& cases, Ceilings others = {});

// The least time that the device's ceilings allow a launch, and the resource that sets it.
struct Floor {
  double us = 0;
  Resource bound = Resource::Memory;
};

Resource arithmetic_of(const KernelResult& kernel, const Report& report);
// A transfer has none, and nor has a launch that fell back to another device.
std::optional<Floor> floor_of(const KernelResult& kernel, const Report& report);
std::optional<double> compute_floor_us(const CaseResult& result, const Report& report);
// The floor as a share of the time; for a case, those of its compute launches.
std::optional<double> roofline_share(const CaseResult& result, const Report& report);
std::optional<double> roofline_share(const KernelResult& kernel, const Report& report);

std::string_view name_of(Resource resource);
std::string_view name_of(Change change);
std::string_view name_of(Precision precision);
std::string build_description();  // Version, commit, compiler and build type.

}  // namespace nybble::bench
