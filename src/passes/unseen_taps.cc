// On an image smaller than a dilated window, the outer taps meet nothing but padding.
#include "ir/builder.h"
#include "passes/magnitudes.h"
#include "passes/rules.h"

namespace nybble {

NodeId drop_unseen_taps(Graph& graph, NodeId id) {
  const auto* conv = graph[id].as<Conv>();
  if (conv == nullptr || !graph.is_constant(graph[id].operands[kGemmWeights])) return kAbsent;
  Conv op = *conv;
  std::vector<NodeId> operands = graph[id].operands;
  for (const int axis : {1, 2}) {
    const auto inputs = graph.dims(operands[kGemmInput])[axis].known();
    const auto outputs = graph.dims(id)[axis].known();
    if (!inputs || !outputs) continue;
    WindowAxis window = op.window[axis - 1].resolved(*inputs);
    int64_t first = 0;
    while (window.size > 1 && window.pad_before >= window.dilation &&
           window.pad_before > (*outputs - 1) * window.stride) {
      ++first;
      --window.size;
      window.pad_before -= window.dilation;
    }
    while (window.size > 1 && window.pad_after >= window.dilation &&
           window.reach() - window.pad_before > *inputs) {
      --window.size;
      window.pad_after -= window.dilation;
    }
    if (window.size == op.window[axis - 1].size) continue;
    op.window[axis - 1] = window;
    operands[kGemmWeights] = slice(graph, operands[kGemmWeights], axis, first, window.size);
  }
  // The padding's zeros make NaN of a weight that is not finite.
  if (operands == graph[id].operands ||
      !std::isfinite(magnitudes_of(graph, graph[id].operands[kGemmWeights]).most))
    return kAbsent;
  return graph.add(op, operands);
}

}  // namespace nybble
