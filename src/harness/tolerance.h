// How far a right answer may be from the expected one: one model for the tester, the benchmark and the norms.
//
// It starts from unit roundoffs, the largest relative errors of rounding to a type. From those come
//  - a bound on each element: its rounding, and the arithmetic on its terms;
//  - a budget of noise, which bounds the errors' power over a whole result;
//  - a count of ties, since a value that is quantized halfway between two levels may go to either.
// No case has a tolerance of its own.
#pragma once

#include <cmath>
#include <span>
#include <string>

#include "backends/backend.h"
#include "harness/roundings.h"
#include "runtime/host_values.h"

namespace nybble::harness {

double unit_roundoff(DType dtype);  // 0 unless it is a float of 16 bits or more.

// What a backend may do beyond rounding to the graph's own types.
struct Roundoffs {
  double storage = 0;        // Of the type in which it keeps floats between nodes.
  double operands = 0;       // Of the type to which it rounds them before it multiplies.
  bool int8_inputs = false;  // It may quantize the input of any product with grouped weights.
};
Roundoffs roundoffs_for(Precision precision, const DeviceInfo& device);

// Of a value whose longest sum has `length` terms, as a share of those terms' sizes.
inline double arithmetic_error(double roundoff, double length) {
  return roundoff * (32 + 8 * std::sqrt(length));
}
// Of a value that is off by at most `error` before it is stored as `dtype`.
double stored_error(DType dtype, double value, double error);

struct Tolerance {
  double relative = 0;      // Of an element's size plus the typical size.
  double of_largest = 0;    // The same, of the largest element's.
  double absolute = 0;      // What coarse operands were seen to do. It does not count as noise.
  double noise = INFINITY;  // As a share of the result's power.
  // The most times that a value is quantized on its way, where the ties are counted.
  int roundings = 0;
  MeanTies mean_ties;
  // A sum that cancels keeps the error of its terms. Among many outputs, the others show their size;
  // for a few, the inputs do.
  double least_typical_size = 0;
  bool stored = false;  // The expected values are from a file, to ONNX's looser standard.
};

// For `expected`, the result of `nodes`, which come operands first. `values` has their operands.
Tolerance tolerance_for(const Graph& graph, std::span<const NodeId> nodes, const Roundoffs& roundoffs,
                        HostValues& values, const Tensor& expected);
// For a result of a fused graph whose inner values are too dear to find. The noise then also bounds each
// element, and takes in the ties that cannot be counted.
Tolerance tolerance_for(const Graph& graph, NodeId result, const Roundoffs& roundoffs);

// Constants are loaded afresh, so that they do not pile up in `values`.
Tensor operand_value(const Graph& graph, NodeId id, HostValues& values);

// These say what is wrong, or nothing. If the tensors are samples, `positions` says where they were taken.
std::string complaint_about(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance,
                            std::span<const int64_t> positions = {});
std::string complaint_about_snr(const Tensor& actual, const Tensor& in_float, double least_db,
                                const Tolerance& tolerance);

}  // namespace nybble::harness
