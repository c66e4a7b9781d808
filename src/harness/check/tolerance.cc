#include "harness/check/tolerance.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backends/norm_problem.h"
#include "base/text.h"
#include "harness/compare.h"
#include "harness/roundings.h"
#include "ir/routine.h"

namespace nybble::harness::check {
namespace {

constexpr int64_t kFewElements = 16;
constexpr double kStoredRelative = 1e-3;
constexpr double kStoredAbsolute = 1e-7;
constexpr double kInt8InputRoundoff = 0x1p-6;  // A step of 2^-7 of a block's largest value, not its own.
constexpr double kSpareTies = 2;

double unit_roundoff(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 0x1p-8;
    case DType::F16: return 0x1p-11;
    case DType::F32: return 0x1p-24;
    case DType::F64: return 0x1p-53;
    default: return 0;
  }
}

// The most terms that it adds up for one output.
int64_t sum_length(const Graph& graph, const Node& node, DimEvaluator& sizes) {
  auto operand = [&](int slot) { return sizes(graph.dims(node.operands[slot])); };
  if (node.as<Conv>()) return element_count(operand(1)) / std::max<int64_t>(operand(1)[0], 1);
  if (node.as<MatMul>() || node.as<QuantizedMatMul>() || node.as<Softmax>() || node.as<Norm>())
    return operand(0).back();
  if (node.as<Attention>()) return operand(1)[2] + operand(1)[3];
  if (channel_norm_of(node.op) != nullptr) {
    const NormProblem problem = norm_problem(node.op, node.type.dtype, operand(0));
    return problem.frozen ? 0 : problem.elements_per_statistic();
  }
  if (const auto* pool = node.as<Pool>()) return pool->window[0].size * pool->window[1].size;
  if (node.as<Interpolate>()) return operand(1)[0];
  if (const auto* scan = node.as<Scan>()) return operand(0)[scan->axis];
  if (!node.as<Reduce>()) return 0;
  return element_count(operand(0)) / std::max<int64_t>(element_count(sizes(node.type.dims)), 1);
}

// The result of a branch or a loop stands for each node of the bodies, at each step that may be taken.
double nodes_behind(const Graph& graph, const Node& node, HostValues& values) {
  constexpr int64_t kMostSteps = 1000;
  if (!node.as<ControlResult>()) return 1;
  const Node& control = graph[node.operands[0]];
  const Routine& routine = *control.as<Control>()->routine;
  size_t count = 0;
  for (const Body& body : routine.bodies) count += body.graph.live_nodes().size();
  const int64_t steps =
      routine.kind == Routine::Kind::Loop ? operand_value(graph, control.operands[0], values).integer(0) : 1;
  return static_cast<double>(count * std::clamp<int64_t>(steps, 1, kMostSteps));
}

// The blocks in which a backend may quantize the node's input to int8, or 0 if it must not.
int64_t int8_block_size(const Graph& graph, const Node& node, Precision precision) {
  const bool is_fast = precision == Precision::Fast;
  if (const auto* product = node.as<QuantizedMatMul>())
    return is_fast || product->allow_int8_input ? product->group_size : 0;
  // The passes make a QuantizedMatMul of this.
  const auto* weights =
      node.as<MatMul>() ? graph[node.operands[kGemmWeights]].as<DequantizeLinear>() : nullptr;
  return is_fast && weights != nullptr ? weights->block_size : 0;
}

void round_to_int8(Tensor& input, int64_t block_size) {
  const int64_t depth = input.shape().back();
  for (int64_t start = 0; start < input.size();) {
    const std::span block(input.mutable_data<float>() + start, std::min(block_size, depth - start % depth));
    const auto [low, high] = std::ranges::minmax(block);
    const float step = std::max(-low, high) / 127;
    for (float& value : block) value = step > 0 ? std::round(value / step) * step : 0;
    start += std::ssize(block);
  }
}

void round_to_float16(Tensor& values) {
  Tensor half(DType::F16, {});
  for (float& value : std::span(values.mutable_data<float>(), values.size())) {
    half.set_real(0, value);
    if (std::isfinite(half.real(0))) value = static_cast<float>(half.real(0));
  }
}

// Computes the nodes from operands as coarse as a backend may hold them. That shows the cost of
// outliers, which no formula foresees.
Tensor coarsest_result(const Graph& graph, std::span<const NodeId> nodes, HostValues& values,
                       Precision precision) {
  TensorsByNode results;
  for (NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run || node.as<Input>()) continue;
    if (is_control(node)) {
      results[id] = values.tensor(id);
      continue;
    }
    const int64_t block_size = int8_block_size(graph, node, precision);
    std::vector<Tensor> operands;
    for (NodeId source : node.operands) {
      Tensor& operand = operands.emplace_back(
          results.contains(source) ? results.at(source) : operand_value(graph, source, values));
      if (operand.dtype() != DType::F32 || operand.size() == 0) continue;
      operand = operand.clone();
      if (precision == Precision::Fast) round_to_float16(operand);
      if (block_size > 0 && operands.size() == 1) round_to_int8(operand, block_size);
    }
    results[id] = graph.evaluator()(node, operands, values.sizes());
  }
  return results.at(nodes.back());
}

bool only_moves_data(const Node& node) {
  return node.as<Input>() || node.as<Reshape>() || node.as<Copy>() || node.as<Concat>() || node.as<Gather>();
}

double largest_input_rms(const Graph& graph, std::span<const NodeId> nodes, HostValues& values) {
  double largest = 0;
  for (NodeId id : nodes) {
    for (NodeId source : graph[id].operands) {
      if (source == kAbsent || graph[source].stage != Stage::Run || !is_float(graph.dtype(source))) continue;
      if (!graph[source].as<Input>() && std::ranges::count(nodes, source) > 0) continue;
      const Tensor input = values.tensor(source);
      largest = std::max(largest, compare(input, input).rms_expected());
    }
  }
  return largest;
}

double typical_size(const Difference& difference, const Tolerance& tolerance) {
  return std::max(difference.rms_expected(), tolerance.least_typical_size);
}

// The distance between two levels of a quantized result.
double step_of(const Tensor& expected) {
  if (!is_float(expected.dtype())) return 1;
  double low = 0;
  double high = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected.real(i))) continue;
    low = std::min(low, expected.real(i));
    high = std::max(high, expected.real(i));
  }
  return (high - low) / 254;  // Rounding the zero point may leave one level unused.
}

}  // namespace

Tensor operand_value(const Graph& graph, NodeId id, HostValues& values) {
  return graph.is_constant(id) ? graph.constant(id) : values.tensor(id);
}

Tolerance tolerance_for(const Graph& graph, std::span<const NodeId> nodes, HostValues& values,
                        const Tensor& expected, Precision precision) {
  Tolerance tolerance;
  const bool is_fast = precision == Precision::Fast;
  bool may_be_coarse = is_fast;
  std::unordered_map<NodeId, int> roundings;
  double variance = 0;  // The nodes' errors are independent, so their squares add.
  for (NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run) continue;
    int earlier = 0;
    for (NodeId operand : node.operands) earlier = std::max(earlier, roundings[operand]);
    tolerance.roundings =
        std::max(tolerance.roundings, roundings[id] = earlier + harness::roundings_in(node));
    if (!is_float(node.type.dtype) || (only_moves_data(node) && !is_fast)) continue;

    double stored = unit_roundoff(node.type.dtype);
    for (NodeId operand : node.operands)
      stored = std::max(stored, operand == kAbsent ? 0 : unit_roundoff(graph.dtype(operand)));
    const double computed = std::min(stored, unit_roundoff(DType::F32));
    if (is_fast) stored = std::max(stored, 2 * unit_roundoff(DType::F16));
    if (int8_block_size(graph, node, precision) > 0) {
      stored = std::max(stored, kInt8InputRoundoff);
      may_be_coarse = true;
    }
    const double length = static_cast<double>(sum_length(graph, node, values.sizes()));
    variance +=
        nodes_behind(graph, node, values) * std::pow(2 * stored + computed * (32 + 8 * std::sqrt(length)), 2);
  }
  tolerance.relative = std::sqrt(variance);

  const Node& last = graph[nodes.back()];
  if (!is_float(expected.dtype()) || last.stage != Stage::Run || last.as<Input>()) return tolerance;
  if (may_be_coarse) {
    const Tensor coarse = coarsest_result(graph, nodes, values, precision);
    const double moved =
        type_mismatch(coarse, expected).empty() ? compare(coarse, expected).largest_error() : 0;
    if (std::isfinite(moved)) tolerance.absolute = 2 * moved;
  }
  if (expected.size() < kFewElements) tolerance.least_typical_size = largest_input_rms(graph, nodes, values);
  return tolerance;
}

std::string complaint_about(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (std::string mismatch = type_mismatch(actual, expected); !mismatch.empty()) return mismatch;
  const Difference whole = compare(actual, expected);
  if (whole.unequal_count() == 0) return "";
  auto describe = [&](int64_t i, double allowed) {
    auto spelled = [&](const Tensor& tensor) {
      return is_float(tensor.dtype()) ? text("{:.9g}", tensor.real(i)) : text("{}", tensor.integer(i));
    };
    return text("has {} at element {}, but should have {} within {:.3g}", spelled(actual), i,
                spelled(expected), allowed);
  };
  const bool is_real = is_float(expected.dtype());
  if (!is_real && tolerance.roundings == 0) return describe(whole.largest_error_index(), 0);

  const double typical = typical_size(whole, tolerance);
  const double step = tolerance.roundings > 0 ? step_of(expected) : 0;
  double steps_off = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    Difference one;
    one.add(actual.real(i), expected.real(i));
    double allowed = is_real ? tolerance.relative * (one.largest_expected() + typical) : 0;
    allowed = std::max(allowed, tolerance.absolute);
    if (is_real && tolerance.stored)
      allowed = std::max(allowed, kStoredAbsolute + kStoredRelative * one.largest_expected());
    if (one.largest_error() <= allowed) continue;
    const double limit = allowed + tolerance.roundings * step;
    if (one.largest_error() > limit) return describe(i, limit);
    steps_off += (one.largest_error() - allowed) / step;
  }
  // Ties are rare, but each one disturbs more of the next layer's, until all differ by noise.
  const double share = std::min(0.005 * std::pow(4, tolerance.roundings - 1), tolerance.roundings / 4.0);
  const double limit = share * static_cast<double>(expected.size()) + (tolerance.stored ? 0 : kSpareTies);
  if (steps_off <= limit) return "";
  return text("is off by {:.1f} quantization steps in all, but ties explain at most {:.1f}", steps_off,
              limit);
}

std::string complaint_about_snr(const Tensor& actual, const Tensor& in_float, double least_db,
                                const Tolerance& tolerance) {
  if (std::string mismatch = type_mismatch(actual, in_float); !mismatch.empty()) return mismatch;
  const Difference difference = compare(actual, in_float);
  if (!is_float(actual.dtype()) || difference.unequal_count() == 0) return "";
  const double credit_db = 20 * std::log10(typical_size(difference, tolerance) / difference.rms_expected());
  if (difference.snr_db() + credit_db >= least_db) return "";
  return text("has an SNR of {:.1f} dB against float, but needs {:.1f}", difference.snr_db(), least_db);
}

}  // namespace nybble::harness::check
