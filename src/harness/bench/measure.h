#pragma once

#include <functional>
#include <optional>

#include "base/clock.h"
#include "harness/bench/report.h"

namespace nybble::bench {

struct Schedule {
  std::optional<int> warmup;      // Else until the times settle. A GPU's clocks get their time either way.
  std::optional<int> iterations;  // Else until the median is steady, or the time is up.
  double time_limit_us = 2e6;
  bool on_gpu = false;
  std::vector<PeakKernel> peaks;
  std::function<double()> clock_us = steady_clock_us;
};

// Verifies, warms up, times, and verifies again. A wrong result has no times.
CaseResult measure(Workload& workload, const Schedule& schedule);

// The best that any peak kernel reaches for each resource.
Ceilings measure_ceilings(const Schedule& schedule);

}  // namespace nybble::bench
