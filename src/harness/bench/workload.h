// What the benchmark times. A model is one kind; a kernel that is called directly can be another.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/program.h"

namespace nybble::bench {

constexpr int64_t kMostCopies = 256;  // Each may be a compiled program with its device objects.
constexpr std::byte kPoison{0xFF};    // A NaN in every float type.

struct Verdict {
  std::string problem;  // Empty if the result is right.
  int64_t checked = 0;  // The output values that were compared.
  double snr_db = 0;
};

// The copies of a workload's data, which runs take in turn so that none finds its own in the cache.
struct Rotation {
  int64_t copies = 1;
  std::string state = "warm";  // Else "cold", "cold inputs" or "partly cold".
};

class Workload {
 public:
  virtual ~Workload() = default;

  // Differs between workloads whose times must not be compared.
  virtual std::string description() const = 0;
  virtual Rotation rotation() const = 0;
  // Runs on the next copy and waits for the result. Without `profile`, no launch is timed.
  virtual void run(std::vector<ProfiledLaunch>* profile) = 0;
  // Poisons the outputs, runs as above, and holds them to a result that the backend had no part in.
  virtual Verdict verify(std::vector<ProfiledLaunch>* profile) = 0;
};

// Makes its workload only when its turn comes, since each may fill much memory.
struct Benchmark {
  std::string name;
  std::function<std::unique_ptr<Workload>()> make;
};

}  // namespace nybble::bench
