#include "passes/exact_halves.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/cancel.h"
#include "ir/builder.h"

namespace nybble {
namespace {

constexpr int64_t kWorthHalving = 1 << 16;  // Elements.

std::optional<uint16_t> exactly_narrowed(DType dtype, float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if (dtype == DType::BF16) return bits % (1 << 16) == 0 ? std::optional<uint16_t>(bits >> 16) : std::nullopt;
  const uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF, exponent = size >> 23;
  if (size == 0) return sign;
  if (exponent < 103 || exponent > 142) return {};
  const bool is_normal = exponent > 112;
  const uint32_t digits = is_normal ? size - (112 << 23) : (size & 0x7FFFFF) | 0x800000;
  const uint32_t shift = is_normal ? 13 : 126 - exponent;
  return (digits & ((1U << shift) - 1)) == 0 ? std::optional<uint16_t>(sign | digits >> shift) : std::nullopt;
}

std::span<const float> floats_of(const Tensor& tensor) {
  return {tensor.data<float>(), static_cast<size_t>(tensor.size())};
}

// The same values in 16 bits, or kAbsent.
NodeId halved(Graph& graph, NodeId id) {
  if (const auto* copy = graph[id].as<Copy>()) {
    const NodeId source = halved(graph, graph[id].operands[0]);
    return source == kAbsent ? kAbsent : view(graph, source, *copy);
  }
  const auto* wide = graph[id].as<Constant>();
  if (wide == nullptr) return kAbsent;
  const Tensor values = wide->load();
  for (const DType dtype : {DType::BF16, DType::F16}) {
    if (!std::ranges::all_of(floats_of(values),
                             [&](float x) { return exactly_narrowed(dtype, x).has_value(); }))
      continue;
    Constant narrow = *wide;
    narrow.type.dtype = dtype;
    narrow.load = [load = wide->load, dtype] {
      const Tensor floats = load();
      Tensor halves(dtype, floats.shape());
      std::ranges::transform(floats_of(floats), halves.mutable_data<uint16_t>(),
                             [&](float x) { return exactly_narrowed(dtype, x).value_or(0); });
      return halves;
    };
    return graph.add(std::move(narrow), {});
  }
  return kAbsent;
}

}  // namespace

void halve_exact_weights(Graph& graph) {
  for (const NodeId id : graph.live_nodes()) {
    throw_if_cancelled();
    if (!graph[id].as<MatMul>()) continue;
    std::vector<NodeId> operands = graph[id].operands;
    const NodeId weights = operands[kGemmWeights];
    if (!graph.is_constant(weights) || graph.dtype(weights) != DType::F32 ||
        product(graph.dims(weights)).known() < kWorthHalving)
      continue;
    graph.set_origin(graph[id].origin);
    const NodeId halves = halved(graph, weights);
    if (halves == kAbsent) continue;
    operands[kGemmWeights] = cast(graph, halves, DType::F32);
    graph.replace(id, graph.add(graph[id].op, operands));
  }
}

}  // namespace nybble
