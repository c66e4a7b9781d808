#include "passes/magnitudes.h"

#include <algorithm>
#include <cfloat>

#include "passes/match.h"

namespace nybble {
namespace {

constexpr int kMostMagnitudeSteps = 8;
constexpr int64_t kLargestComputedTensor = 1 << 14;
constexpr Magnitudes kAnyMagnitudes = {0, INFINITY};

// Without their signs, floats are ordered as their bits are, with NaN last. The compiler vectorises this.
template <class Bits>
std::pair<Bits, Bits> extreme_bits(const Tensor& tensor) {
  constexpr Bits kSize = std::numeric_limits<Bits>::max() >> 1;
  Bits below_least = kSize, most = 0;
  for (const Bits bits : std::span(tensor.data<Bits>(), tensor.size())) {
    most = std::max<Bits>(most, bits & kSize);
    below_least = std::min<Bits>(below_least, (bits & kSize) - 1);
  }
  return {most == 0 ? 0 : below_least + 1, most};
}

Magnitudes measured(const Tensor& tensor) {
  Magnitudes result;
  auto include = [&](double value) {
    if (value != 0) result.least = std::min(result.least, std::abs(value));
    result.most = std::isnan(value) ? INFINITY : std::max(result.most, std::abs(value));
  };
  auto include_extremes = [&](auto extremes) {
    for (const auto bits : {extremes.first, extremes.second}) include(load_real(tensor.dtype(), &bits, 0));
  };
  if (tensor.dtype() == DType::F32) {
    include_extremes(extreme_bits<uint32_t>(tensor));
  } else if (tensor.dtype() == DType::F16 || tensor.dtype() == DType::BF16) {
    include_extremes(extreme_bits<uint16_t>(tensor));
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) include(tensor.real(i));
  }
  return result;
}

Magnitudes times(const Magnitudes& a, const Magnitudes& b) {
  const bool is_finite = std::isfinite(a.most) && std::isfinite(b.most);
  return is_finite ? Magnitudes{a.least * b.least, a.most * b.most} : kAnyMagnitudes;
}

Magnitudes bounds_of(const Graph& graph, NodeId id, int steps_left) {
  const Node& node = graph[id];
  if (!graph.is_constant(id) || steps_left == 0) return kAnyMagnitudes;
  if (is_8bit(node.type.dtype)) return {1, 255};
  if (node.as<Constant>() || product(node.type.dims).known() <= kLargestComputedTensor)
    return measured(graph.constant(id));
  auto operand = [&](int slot) { return bounds_of(graph, node.operands[slot], steps_left - 1); };
  const bool widens = first_argument(graph, id, Cast) != kAbsent && node.type.dtype == DType::F32;
  if (node.as<Copy>() || node.as<Reshape>() || widens) return operand(0);
  if (node.as<DequantizeLinear>() && bits_of(graph.dtype(node.operands[0])) <= 8 &&
      !is_float(graph.dtype(node.operands[0])))
    return times({1, 255}, operand(1));
  if (first_argument(graph, id, Mul) != kAbsent) return times(operand(0), operand(1));
  return measured(graph.constant(id));
}

}  // namespace

Magnitudes magnitudes_of(const Graph& graph, NodeId id) { return bounds_of(graph, id, kMostMagnitudeSteps); }

// Trained weights often hold a few that are next to nothing. Those may underflow, if the rest are far from
// it.
bool can_merge_factors(const Magnitudes& a, const Magnitudes& b) {
  const bool loses_only_dust = b.least >= 1 / Magnitudes::kOrdinary && a.most >= 1 / Magnitudes::kOrdinary;
  return a.is_ordinary() && b.is_ordinary() && (a.least * b.least >= FLT_MIN || loses_only_dust);
}

}  // namespace nybble
