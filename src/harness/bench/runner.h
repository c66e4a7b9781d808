#pragma once

#include "harness/bench/measure.h"

namespace nybble::bench {

struct Baseline {
  Report report;
  double tolerance = 0;  // The least change that counts, as a share.
};

// Twice the last-level cache, as far as that can be known.
int64_t default_rotation_bytes(const DeviceInfo& device);

// Measures each in turn, showing progress. Among several, one that throws becomes a failed case. One that
// is disturbed or differs from the baseline is measured again after the others, at most twice.
std::vector<CaseResult> run_benchmarks(const std::vector<Benchmark>& benchmarks, const Schedule& schedule,
                                       const std::optional<Baseline>& baseline = std::nullopt);

}  // namespace nybble::bench
