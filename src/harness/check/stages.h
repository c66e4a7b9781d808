// Takes one test through its stages: load, quantize, lower, run and compare.
#pragma once

#include <functional>
#include <memory>

#include "harness/check/flow.h"
#include "harness/check/row.h"
#include "harness/check/test_case.h"

namespace nybble::harness::check {

// What a test needs of the process that runs it.
struct Context {
  SessionOptions options;
  std::function<std::shared_ptr<Backend>(const std::string& name)> backend;
  std::function<bool(const Row&)> is_wanted;
  std::function<void(const Row&)> on_step;  // Gets the row as it should stand after a crash.
  std::function<void(const Row&)> on_row;
};

Row blank_row(const TestCase& test_case, const Flow& flow);
// Errors become rows.
void run_test(const TestCase& test_case, const Flow& flow, const Context& context);

}  // namespace nybble::harness::check
