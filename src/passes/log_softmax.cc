// Spelled out, LogSoftmax takes five passes, and rounds the logarithm of a near certainty to 0.
#include "ir/builder.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace nybble {

// (x - max(x)) - log(sum(exp(x - max(x))))
NodeId match_log_softmax(Graph& graph, NodeId id) {
  const auto terms = arguments_of(graph, id, Sub);
  if (terms.empty() || (graph.dtype(id) != DType::F32 && graph.dtype(id) != DType::F64)) return kAbsent;
  const NodeId total = first_argument(graph, terms[1], Log);
  const auto shifted = arguments_of(graph, terms[0], Sub);
  if (total == kAbsent || shifted.empty()) return kAbsent;
  const auto* sum = graph[total].as<Reduce>();
  const auto* largest = graph[shifted[1]].as<Reduce>();
  if (sum == nullptr || largest == nullptr || *sum != Reduce{Reduction::Sum, sum->begin, sum->begin + 1} ||
      *largest != Reduce{Reduction::Max, sum->begin, sum->end} ||
      graph[shifted[1]].operands[0] != shifted[0] ||
      first_argument(graph, graph[total].operands[0], Exp) != terms[0]) {
    return kAbsent;
  }
  const int last = graph.rank(id) - 1;
  const NodeId rows = move_axis(graph, shifted[0], sum->begin, last);
  return move_axis(graph, graph.add(Softmax{true}, {rows}), last, sum->begin);
}

}  // namespace nybble
