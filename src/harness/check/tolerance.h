// How far a right answer may be from the reference's. No case has a tolerance of its own.
#pragma once

#include <span>
#include <string>

#include "backends/backend.h"

namespace nybble::harness::check {

struct Tolerance {
  double relative = 0;  // Of an element's size plus the typical size.
  // The most times that a value is quantized on its way. Each time, a tie may fall either way.
  int roundings = 0;
  double input_rms = 0;  // The typical size, where an output is too small to show it.
  bool stored = false;   // The expected values are from a file, to ONNX's looser standard.
};

// For the result of computing `nodes`, which come operands first, from `inputs`.
Tolerance tolerance_for(const Graph& graph, std::span<const NodeId> nodes, DimEvaluator& sizes,
                        std::span<const Tensor> inputs, Precision precision);

// These say what is wrong, or nothing.
std::string complaint_about(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);
std::string complaint_about_snr(const Tensor& actual, const Tensor& in_float, double least_db,
                                const Tolerance& tolerance);

}  // namespace nybble::harness::check
