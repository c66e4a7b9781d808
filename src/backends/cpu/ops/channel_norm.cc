#include "backends/cpu/ops/channel_norm.h"

#include "backends/norm_problem.h"
#include "training/cpu/norm.h"

namespace nybble::cpu {

std::optional<std::string> refuse_channel_norm(const Graph& graph, const Node& node) {
  if (graph.dtype(node.operands[0]) != DType::F64) return {};
  return text("there is no {} kernel for float64", name_of(node.op));
}

Binder compile_channel_norm(Compilation& context) {
  return [&op = context.node.op, &isa = context.isa, threads = context.pool.size()](const Step& step) {
    const NormProblem problem = norm_problem(op, step.operands[0].dtype, step.operands[0].shape);
    const auto run = [&op, &isa, problem](const Call& call) {
      const auto operand = [&](int slot) { return call.operands[slot]; };
      norm_forward(norm_forward_of(op, problem, operand, call.output, call.shared_scratch), isa,
                   threads_of(call.pool));
    };
    return Kernel{problem.kind == NormKind::Group ? "group_norm" : "batch_norm", run, 0,
                  norm_workspace_bytes(problem, threads)};
  };
}

}  // namespace nybble::cpu
