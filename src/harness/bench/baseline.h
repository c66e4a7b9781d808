// Compares a run with an earlier one.
#pragma once

#include "harness/bench/report.h"

namespace nybble::bench {

// What keeps the two from being compared, such as "threads: 2 then, 4 now". Empty if nothing does.
std::vector<std::string> setup_differences(const Setup& then, const Setup& now);

// A time has changed if its median has moved by more than `tolerance` and both runs' spreads together,
// and its minimum by more than `tolerance`. A busy machine moves the median long before the minimum.
Comparison compare_with(const Report& baseline, const CaseResult& result, double tolerance);

}  // namespace nybble::bench
