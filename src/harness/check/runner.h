// Runs cases in a worker process, so that a crash or a hang costs one row.
#pragma once

#include "backends/registry.h"
#include "harness/check/flow.h"
#include "harness/check/row.h"
#include "harness/check/test_case.h"

namespace nybble::harness::check {

struct Settings {
  std::vector<Flow> flows;  // A backend may be "auto".
  // Whether a backend that cannot start is an error, rather than left out with a note.
  bool require_flows = true;
  std::vector<std::string> filters;  // Globs. A test runs if one matches its ID or its case.
  uint64_t seed = 0;
  double timeout_seconds = 120;  // For each stage.
  SessionOptions session;
  std::function<std::shared_ptr<Backend>(std::string_view, const BackendOptions&)> make_backend =
      nybble::make_backend;
  std::vector<std::string> reports;
  std::vector<std::string> command = {"nybble", "check"};  // With the options that a rerun needs.
  std::function<void(const std::string&)> note = [](const std::string&) {};
};

// A worker is the program run again, which must come here with the same cases and settings.
Results run_cases(const std::vector<TestCase>& cases, const Settings& settings);

}  // namespace nybble::harness::check
