// Undoes what PyTorch's exporters put around attention, so that it is recognised and copies nothing.
#include <algorithm>

#include "ir/builder.h"
#include "passes/rules.h"

namespace nybble {

// Reshape(Copy(Reshape(x))), where the batch axes are merged only for the view and then parted again.
NodeId skip_batch_merging(Graph& graph, NodeId id) {
  const Node& outer = graph[id];
  const auto* copy = outer.as<Reshape>() ? graph[outer.operands[0]].as<Copy>() : nullptr;
  if (copy == nullptr || copy->axes.empty()) return kAbsent;
  const Node& merged = graph[graph[outer.operands[0]].operands[0]];
  if (!merged.as<Reshape>()) return kAbsent;
  const Dims& dims = graph.dims(merged.operands[0]);
  const Copy::Axis& batch = copy->axes[0];
  const int extra = static_cast<int>(dims.size()) - merged.type.rank();
  if (extra < 1 || batch != Copy::Axis{0, merged.type.dims[0]} ||
      !std::equal(dims.begin() + extra + 1, dims.end(), merged.type.dims.begin() + 1))
    return kAbsent;

  Copy whole = identity_view({dims.begin(), dims.begin() + extra + 1});
  for (Copy::Axis axis : std::span(copy->axes).subspan(1)) {
    axis.source += extra;
    whole.axes.push_back(axis);
  }
  if (!std::ranges::equal(whole.axes, outer.type.dims, {}, &Copy::Axis::size)) return kAbsent;
  return view(graph, merged.operands[0], whole);
}

}  // namespace nybble
