// A backend whose results are the reference's, and whose times, names and faults a test chooses.
#pragma once

#include <functional>

#include "harness/bench/model_workload.h"
#include "harness/bench/runner.h"

namespace nybble::bench {

struct Script {
  std::function<double(const Launch&)> duration_us = [](const Launch&) { return 100.0; };
  std::function<std::string(const Launch&)> name = [](const Launch& launch) { return launch.name; };
  double timer_cost_us = 0;  // Added to the clock for each launch that is timed.
  // Called after each run, with the bytes of its first input and output.
  std::function<void(std::span<const std::byte> input, std::span<std::byte> output)> after_run;
  bool writes_outputs = true;

  double clock_us = 0;  // Only the launches advance it.
  int runs = 0;
  int compilations = 0;
  std::vector<Tensor> constants;  // As the backend received them.

  // These refer to the script.
  ModelOptions options(int64_t rotation_bytes = 0);
  Schedule schedule();
  Benchmark benchmark(std::string_view line);
  CaseResult measure(std::string_view line);
};

}  // namespace nybble::bench
