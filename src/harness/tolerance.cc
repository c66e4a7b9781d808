#include "harness/tolerance.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backends/cpu/cpu_backend.h"
#include "backends/norm_problem.h"
#include "harness/compare.h"
#include "ir/routine.h"

namespace nybble::harness {
namespace {

constexpr int64_t kFewElements = 16;
constexpr double kInt8InputRoundoff = 0x1p-6;  // A step of 2^-7 of a block's largest value, not its own.
constexpr double kByteRoundoff = 0x1p-8;
constexpr double kLeastNoise = 1e-8;  // Of a node: 80 dB.

// The most terms that it adds up for one output.
int64_t sum_length(const Graph& graph, const Node& node, DimEvaluator& sizes) {
  auto operand = [&](int slot) { return sizes(graph.dims(node.operands[slot])); };
  if (node.as<Conv>()) return element_count(operand(1)) / std::max<int64_t>(operand(1)[0], 1);
  if (node.as<MatMul>() || node.as<QuantizedMatMul>() || node.as<Softmax>() || node.as<Norm>())
    return operand(0).back();
  if (node.as<Attention>()) return operand(1)[2] + operand(1)[3];
  if (node.as<LinearAttention>()) return operand(kLinearK)[1] * operand(kLinearK)[3];
  if (channel_norm_of(node.op) != nullptr) {
    const NormProblem problem = norm_problem(node.op, node.type.dtype, operand(0));
    return problem.frozen ? 0 : problem.elements_per_statistic();
  }
  if (const auto* pool = node.as<Pool>()) return pool->window[0].size * pool->window[1].size;
  if (node.as<Fourier>()) return operand(2)[0];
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
int64_t int8_block_size(const Graph& graph, const Node& node, const Roundoffs& roundoffs) {
  if (const auto* product = node.as<QuantizedMatMul>())
    return roundoffs.int8_inputs || product->allow_int8_input ? product->group_size : 0;
  // The passes make a QuantizedMatMul of this.
  const auto* weights =
      node.as<MatMul>() ? graph[node.operands[kGemmWeights]].as<DequantizeLinear>() : nullptr;
  return roundoffs.int8_inputs && weights != nullptr ? weights->block_size : 0;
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

void round_to_16_bits(Tensor& values, double roundoff) {
  Tensor half(roundoff > unit_roundoff(DType::F16) ? DType::BF16 : DType::F16, {});
  for (float& value : std::span(values.mutable_data<float>(), values.size())) {
    half.set_real(0, value);
    if (std::isfinite(half.real(0))) value = static_cast<float>(half.real(0));
  }
}

// Computes the nodes from operands as coarse as a backend may hold them. That shows the cost of
// outliers, which no formula foresees.
Tensor coarsest_result(const Graph& graph, std::span<const NodeId> nodes, HostValues& values,
                       const Roundoffs& roundoffs) {
  const double coarsest = std::max(roundoffs.storage, roundoffs.operands);
  TensorsByNode results;
  for (NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run || node.as<Input>()) continue;
    if (is_control(node)) {
      results[id] = values.tensor(id);
      continue;
    }
    const int64_t block_size = int8_block_size(graph, node, roundoffs);
    std::vector<Tensor> operands;
    for (NodeId source : node.operands) {
      Tensor& operand = operands.emplace_back(
          results.contains(source) ? results.at(source) : operand_value(graph, source, values));
      if (operand.dtype() != DType::F32 || operand.size() == 0) continue;
      operand = operand.clone();
      if (coarsest > unit_roundoff(DType::F32)) round_to_16_bits(operand, coarsest);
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

// 54 dB for float16, and 36 dB for bfloat16 and for a rounding to 8 bits.
double noise_of(double roundoff) { return std::max(kLeastNoise, std::pow(4 * roundoff, 2)); }

double noise_of(const Node& node, const Roundoffs& roundoffs, bool has_int8_input) {
  const double allowed = is_float(node.type.dtype) ? std::max(roundoffs.storage, roundoffs.operands) : 0;
  return noise_of(std::max({unit_roundoff(node.type.dtype), allowed, has_int8_input ? kByteRoundoff : 0}));
}

}  // namespace

double unit_roundoff(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 0x1p-8;
    case DType::F16: return 0x1p-11;
    case DType::F32: return 0x1p-24;
    case DType::F64: return 0x1p-53;
    default: return 0;
  }
}

Roundoffs roundoffs_for(Precision precision, const DeviceInfo& device) {
  if (precision == Precision::Exact) return {};
  // CUDA leaves every product to the CPU.
  const DType operands = (device.backend == "cuda" ? list_cpu_devices()[0] : device).fast_operands;
  return {.storage = unit_roundoff(DType::F16), .operands = unit_roundoff(operands), .int8_inputs = true};
}

double stored_error(DType dtype, double value, double error) {
  const double underflow = dtype == DType::F16 ? 0x1p-25 : 1e-37;
  return error + unit_roundoff(dtype) * (std::abs(value) + error) + underflow;
}

Tensor operand_value(const Graph& graph, NodeId id, HostValues& values) {
  return graph.is_constant(id) ? graph.constant(id) : values.tensor(id);
}

Tolerance tolerance_for(const Graph& graph, std::span<const NodeId> nodes, const Roundoffs& roundoffs,
                        HostValues& values, const Tensor& expected) {
  Tolerance tolerance{.noise = kLeastNoise, .mean_ties = mean_ties_of(graph, nodes)};
  const double narrowing = roundoffs.storage + roundoffs.operands;
  bool may_be_coarse = narrowing > 0;
  std::unordered_map<NodeId, int> roundings;
  double variance = 0;  // The nodes' errors are independent, so their squares add.
  for (NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run) continue;
    int earlier = 0;
    for (NodeId operand : node.operands) earlier = std::max(earlier, roundings[operand]);
    tolerance.roundings = std::max(tolerance.roundings, roundings[id] = earlier + roundings_in(node));
    if (!is_float(node.type.dtype) || (only_moves_data(node) && narrowing == 0)) continue;

    double stored = unit_roundoff(node.type.dtype);
    for (NodeId operand : node.operands)
      stored = std::max(stored, operand == kAbsent ? 0 : unit_roundoff(graph.dtype(operand)));
    const double computed = std::min(stored, unit_roundoff(DType::F32));
    const bool has_int8_input = int8_block_size(graph, node, roundoffs) > 0;
    may_be_coarse |= has_int8_input;
    stored = std::max({stored, narrowing, has_int8_input ? kInt8InputRoundoff : 0});
    const double length = static_cast<double>(sum_length(graph, node, values.sizes()));
    const double count = nodes_behind(graph, node, values);
    variance += count * std::pow(2 * stored + arithmetic_error(computed, length), 2);
    tolerance.noise += count * noise_of(node, roundoffs, has_int8_input);
  }
  if (tolerance.roundings > 0) tolerance.noise = INFINITY;

  const Node& last = graph[nodes.back()];
  if (!is_float(expected.dtype())) return tolerance;
  tolerance.relative = std::sqrt(variance);
  if (last.stage != Stage::Run || last.as<Input>()) return tolerance;
  if (may_be_coarse) {
    const Tensor coarse = coarsest_result(graph, nodes, values, roundoffs);
    const double moved =
        type_mismatch(coarse, expected).empty() ? compare(coarse, expected).largest_error() : 0;
    if (std::isfinite(moved)) tolerance.absolute = 2 * moved;
  }
  if (expected.size() < kFewElements) tolerance.least_typical_size = largest_input_rms(graph, nodes, values);
  return tolerance;
}

Tolerance tolerance_for(const Graph& graph, NodeId result, const Roundoffs& roundoffs) {
  const std::vector<NodeId> nodes = graph.ancestors({&result, 1});
  Tolerance tolerance{.mean_ties = mean_ties_of(graph, nodes)};
  double noise = kLeastNoise;
  int roundings = 0;
  bool is_narrow = false;
  for (NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::Run || node.as<Input>() || node.as<Reshape>()) continue;
    const double own =
        noise_of(node, roundoffs, node.as<QuantizedMatMul>() && int8_block_size(graph, node, roundoffs) > 0);
    is_narrow |= own > kLeastNoise;
    roundings += roundings_in(node);
    noise += own + roundings_in(node) * noise_of(kByteRoundoff);
  }
  if (is_float(graph.dtype(result)) || is_narrow || roundings > 1) {
    tolerance.noise = noise;
    tolerance.of_largest = 2 * std::sqrt(noise);
  } else {
    tolerance.roundings = roundings;
  }
  return tolerance;
}

}  // namespace nybble::harness
