#include <algorithm>
#include <cmath>

#include "harness/bench/expected.h"
#include "harness/compare.h"
#include "harness/roundings.h"

namespace nybble::bench {
namespace {

// The noise that one node may add, as a share of the signal's power: 80, 54 and 36 dB.
constexpr double kFloat32Noise = 1e-8;
constexpr double kFloat16Noise = 4e-6;
constexpr double kByteNoise = 2.5e-4;  // bfloat16 has 8 bits too.
// A sum that lies on a rounding tie may fall either way.
constexpr double kMostTies = 0.01;

double operand_noise(const Node& node, Precision precision) {
  const bool fast = precision == Precision::Fast;
  const auto* product = node.as<QuantizedMatMul>();
  if (node.type.dtype == DType::BF16 || (product != nullptr && (fast || product->allow_int8_input)))
    return kByteNoise;
  return node.type.dtype == DType::F16 || (fast && is_float(node.type.dtype)) ? kFloat16Noise : kFloat32Noise;
}

// A mean of n integers lies on a tie once in n times.
double share_of_ties(const Graph& graph, const Node& node) {
  Dim terms = 0;
  if (const auto* pool = node.as<Pool>()) terms = pool->window[0].size * pool->window[1].size;
  if (const auto* reduce = node.as<Reduce>(); reduce != nullptr && reduce->reduction == Reduction::Mean) {
    terms = 1;
    for (int axis = reduce->begin; axis < reduce->end; ++axis)
      terms = terms * graph[node.operands[0]].type.dims[axis];
  }
  const int64_t count = terms.known().value_or(0);
  return count > 1 ? std::max(kMostTies, 1.0 / count) : kMostTies;
}

harness::Difference difference_of(const Tensor& output, const Expected& expected) {
  if (expected.positions.empty()) return harness::compare(output, expected.values);
  const int64_t width = size_of(output.dtype());
  Tensor picked(output.dtype(), expected.values.shape());
  for (int64_t i = 0; i < picked.size(); ++i)
    std::copy_n(output.data() + expected.positions[i] * width, width, picked.mutable_data() + i * width);
  return harness::compare(picked, expected.values);
}

}  // namespace

Tolerance::Tolerance(const Graph& graph, Precision precision) : noise_(kFloat32Noise) {
  for (const NodeId id : graph.live_nodes()) {
    if (graph[id].stage != Stage::Run || graph[id].as<Input>() || graph[id].as<Reshape>()) continue;
    const int roundings = harness::roundings_in(graph[id]);
    const double noise = operand_noise(graph[id], precision);
    roundings_to_bytes_ += roundings;
    if (roundings > 0) share_of_ties_ = share_of_ties(graph, graph[id]);
    has_narrow_operands_ |= noise > kFloat32Noise;
    noise_ += noise + roundings * kByteNoise;
  }
}

Verdict Tolerance::judge(const onnx::Model& model, std::span<const Tensor> outputs,
                         std::span<const Expected> expected) const {
  Verdict verdict{.snr_db = INFINITY};
  const double least_snr_db = -10 * std::log10(noise_);
  for (size_t i = 0; i < outputs.size() && verdict.problem.empty(); ++i) {
    const harness::Difference difference = difference_of(outputs[i], expected[i]);
    const double error = difference.largest_error();
    bool right = error == 0;
    if (is_float(outputs[i].dtype()) || has_narrow_operands_ || roundings_to_bytes_ > 1) {
      right |= difference.snr_db() >= least_snr_db &&
               error <= 2 * std::sqrt(noise_) * difference.largest_expected();
    } else if (roundings_to_bytes_ == 1) {
      right = error <= 1 && difference.unequal_count() <= 1 + share_of_ties_ * difference.count();
    }
    verdict.checked += difference.count();
    verdict.snr_db = std::min(verdict.snr_db, difference.snr_db());
    if (right) continue;
    const int64_t index = difference.largest_error_index();
    const int64_t position = expected[i].positions.empty() ? index : expected[i].positions[index];
    verdict.problem =
        text("output '{}' is wrong: element {} is {:.6g}, not {:.6g}; {} of {} differ, SNR {:.1f} dB",
             model.graph.outputs[i].name, position, outputs[i].real(position), expected[i].values.real(index),
             difference.unequal_count(), difference.count(), difference.snr_db());
  }
  return verdict;
}

}  // namespace nybble::bench
