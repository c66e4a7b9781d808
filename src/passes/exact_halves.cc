#include "passes/exact_halves.h"

#include "base/cancel.h"
#include "base/exact_narrowing.h"
#include "ir/builder.h"

namespace nybble {
namespace {

constexpr int64_t kWorthHalving = 1 << 16;  // Elements.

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
    if (!exactly_as(dtype, values)) continue;
    Constant narrow = *wide;
    narrow.type.dtype = dtype;
    narrow.load = [load = wide->load, dtype] { return exactly_as(dtype, load()).value(); };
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
