// How far a right answer may be from the reference's. No case has a tolerance of its own.
#pragma once

#include <span>
#include <string>

#include "backends/backend.h"
#include "runtime/host_values.h"

namespace nybble::harness::check {

struct Tolerance {
  double relative = 0;  // Of an element's size plus the typical size.
  double absolute = 0;  // For operands that the backend may hold coarsely.
  // The most times that a value is quantized on its way. Each time, a tie may fall either way.
  int roundings = 0;
  // A sum that cancels keeps the error of its terms. Among many outputs, the others show their size;
  // for a few, the inputs do.
  double least_typical_size = 0;
  bool stored = false;  // The expected values are from a file, to ONNX's looser standard.
};

// For `expected`, the result of `nodes`, which come operands first. `values` has their operands.
Tolerance tolerance_for(const Graph& graph, std::span<const NodeId> nodes, HostValues& values,
                        const Tensor& expected, Precision precision);

// Constants are loaded afresh, so that they do not pile up in `values`.
Tensor operand_value(const Graph& graph, NodeId id, HostValues& values);

// These say what is wrong, or nothing.
std::string complaint_about(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);
std::string complaint_about_snr(const Tensor& actual, const Tensor& in_float, double least_db,
                                const Tolerance& tolerance);

}  // namespace nybble::harness::check
