// LongRope's two tables are one constant, of which the sequence's length picks a part. Looking rows up in the
// whole keeps that part from being copied for each new length.
#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {

NodeId gather_from_whole_table(Graph& graph, NodeId id) {
  const auto* gather = graph[id].as<Gather>();
  if (gather == nullptr || gather->axis != 0) return kAbsent;
  const Node& part = graph[graph[id].operands[0]];
  if (!part.as<Copy>() || part.stage != Stage::Shape || !graph.is_constant(part.operands[0])) return kAbsent;
  const NodeId whole = part.operands[0];
  const Copy::Axis& rows = part.as<Copy>()->axes[0];
  Copy only_rows = identity_view(graph.dims(whole));
  only_rows.axes[0] = {0, rows.size, rows.start};
  if (*part.as<Copy>() != only_rows) return kAbsent;

  auto size = [&](const Dim& dim) { return add_sizes(graph, DType::I64, {}, {dim}); };
  const NodeId given = cast(graph, graph[id].operands[1], DType::I64);
  const NodeId row = apply(
      graph, Select, {apply(graph, Less, given, 0), apply(graph, Add, {given, size(rows.size)}), given});
  const NodeId is_inside = apply(
      graph, And, {apply(graph, LessOrEqual, {size(0), row}), apply(graph, Less, {row, size(rows.size)})});
  const NodeId outside = apply(graph, Max, {given, size(graph.dims(whole)[0])});  // It stays an error.
  return graph.add(*gather, {whole, apply(graph, Select,
                                          {is_inside, apply(graph, Add, {row, size(rows.start)}), outside})});
}

}  // namespace nybble
