#pragma once

#include "harness/check/row.h"
#include "quantize/quantizer.h"
#include "runtime/program.h"

namespace nybble::harness::check {

// The model's operator after which the case is named, as ReduceSum is for test_reduce_sum_axes, or
// else its only one. Empty if there is neither.
std::string operator_under_test(const std::string& case_name, const onnx::Model& model);

// Counts the nodes on each side, and makes the result Delegated, or Undelegated with the reason.
// `layers` is what the quantizer reported, if it ran.
void record_delegation(const Program& program, const std::vector<quantize::Layer>& layers, Row& row);

}  // namespace nybble::harness::check
