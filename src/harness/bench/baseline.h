// Compares a run with an earlier one.
#pragma once

#include "harness/bench/report.h"

namespace nybble::bench {

// What keeps the two from being compared, such as "threads: 2 then, 4 now". Empty if nothing does.
std::vector<std::string> setup_differences(const Setup& then, const Setup& now);

// A time has changed if its median and its minimum have both moved by more than the noise: the two runs'
// spreads added, and at least `tolerance`. A busy machine moves the median long before the minimum.
Comparison compare_with(const Report& baseline, const CaseResult& result, double tolerance);

}  // namespace nybble::bench
