#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/bench/report.h"

namespace nybble::cli {

// Where `nybble bench` puts its results, besides the terminal.
struct BenchOutputs {
  std::vector<std::string> reports;
  std::string trace;
  bool all_kernels = false;

  std::vector<std::filesystem::path> paths() const;
  void check() const;  // Throws now for what would otherwise fail after minutes of timing.
  void write(const bench::Report& report) const;
};

}  // namespace nybble::cli
