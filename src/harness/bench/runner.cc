#include "harness/bench/runner.h"

#include "base/cache_size.h"
#include "base/error.h"
#include "harness/bench/baseline.h"
#include "harness/progress.h"

namespace nybble::bench {
namespace {

constexpr int kRepeatsToConfirm = 2;
// Vulkan does not tell a cache's size. This is as large as those of today's GPUs come.
constexpr int64_t kAssumedCacheBytes = int64_t{128} << 20;

CaseResult run_one(const Benchmark& benchmark, const Schedule& schedule,
                   const std::optional<Baseline>& baseline, bool alone) {
  CaseResult result;
  try {
    result = measure(*benchmark.make(), schedule);
  } catch (const std::bad_alloc&) {
    if (alone) throw;
    result.verdict.problem = "out of memory";
  } catch (const Error& error) {
    if (alone) throw;
    result.verdict.problem = error.what();
  }
  result.name = benchmark.name;
  if (baseline) result.comparison = compare_with(baseline->report, result, baseline->tolerance);
  return result;
}

}  // namespace

int64_t default_rotation_bytes(const DeviceInfo& device) {
  if (device.kind == DeviceKind::Gpu) return 2 * kAssumedCacheBytes;
  return 2 * last_level_cache_bytes().value_or(kAssumedCacheBytes);
}

std::vector<CaseResult> run_benchmarks(const std::vector<Benchmark>& benchmarks, const Schedule& schedule,
                                       const std::optional<Baseline>& baseline) {
  std::vector<CaseResult> results;
  harness::ProgressLine progress(std::ssize(benchmarks));
  const bool alone = benchmarks.size() == 1;
  for (const Benchmark& benchmark : benchmarks) {
    progress.show(std::ssize(results), benchmark.name);
    results.push_back(run_one(benchmark, schedule, baseline, alone));
  }
  for (int repeat = 0; repeat < kRepeatsToConfirm; ++repeat) {
    const Ceilings best = best_ceilings(results);
    for (size_t i = 0; i < results.size(); ++i) {
      const bool changed = baseline && results[i].comparison->change > Change::Unchanged;
      if (!changed && !results[i].disturbed(best)) continue;
      progress.show(std::ssize(results), text("{} again", benchmarks[i].name));
      results[i] = run_one(benchmarks[i], schedule, baseline, alone);
    }
  }
  return results;
}

}  // namespace nybble::bench
