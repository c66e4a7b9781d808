// The outcome of one test: a case in a flow.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"

namespace nybble::harness::check {

enum class Result {
  Delegated,
  Undelegated,
  LoadFailed,
  QuantizeFailed,
  LoweringFailed,
  RunFailed,
  Mismatch,
  Crash,
  Timeout,
  Skipped,
};
constexpr std::array<std::string_view, 10> kResultNames = {
    "Success (Delegated)", "Success (Undelegated)",  "Fail (Load)",  "Fail (Quantize)", "Fail (Lowering)",
    "Fail (Run)",          "Fail (Output Mismatch)", "Fail (Crash)", "Fail (Timeout)",  "Skipped"};

enum class Step { Load, Quantize, Lower, Run, Compare };
constexpr std::array<std::string_view, 5> kStepNames = {"load", "quantize", "lower", "run", "compare"};

inline std::string name_of(Result result) { return std::string(kResultNames[static_cast<int>(result)]); }
inline bool is_failure(Result result) { return result > Result::Undelegated && result != Result::Skipped; }

using Counts = std::map<std::string, int>;  // Of nodes, by operator.

struct Row {
  std::string id;
  std::string test_case;
  std::string backend;
  std::string flow;
  Result result = Result::Skipped;
  std::string dtype;
  std::map<std::string, std::string> parameters;
  std::string op_type;  // The operator under test; empty if the whole model is.
  Counts delegated;
  Counts undelegated;
  // Against the reference or the stored outputs, and then against the model before quantizing.
  std::optional<double> largest_error, mean_error, snr_db, float_snr_db;
  Step step = Step::Load;  // The last one begun.
  std::array<std::optional<double>, kStepNames.size()> seconds;
  std::string message;  // Why it failed, was skipped or was not delegated.
  std::string rerun;    // A command that runs this test alone.
};

struct Results {
  uint64_t seed = 0;
  std::vector<DeviceInfo> devices;
  std::vector<std::string> flows;
  std::vector<Row> rows;

  int64_t count(Result result) const;
  int64_t failure_count() const;
};

int total_of(const Counts& counts);
std::string spelled_out(const Counts& counts);  // "Conv (2), Relu", commonest first.

// One line of JSON each. A row is encoded as the JSON report has it.
std::string to_json(const Row& row);
std::string to_json(const DeviceInfo& device);
Row row_from_json(const std::string& line);
DeviceInfo device_from_json(const std::string& line);

}  // namespace nybble::harness::check
