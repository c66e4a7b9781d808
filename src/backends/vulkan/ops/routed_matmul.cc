#include <algorithm>

#include "backends/vulkan/operators.h"

namespace nybble::vulkan {

void encode_routed_matmul(const Task& task, Encoder& encoder) {
  const auto& op = std::get<RoutedMatMul>(task.op);
  const int64_t depth = task.operands[kRoutedInput].shape[1];
  const int64_t lanes = std::clamp<int64_t>(power_of_two_from(ceil_div(depth, 32)), 4,
                                            encoder.capabilities().software ? 8 : 32);
  Dispatch dispatch{{encoder.with_subgroups(Shader::RoutedMatMul, Shader::RoutedMatMulSubgroup),
                     kPlainThreads,
                     {depth % 4 == 0, lanes, static_cast<int64_t>(task.operands[kRoutedWeights].dtype),
                      op.bits, task.operands[kRoutedZeroPoints].present()}},
                    ceil_div(task.output.size() * lanes, kPlainThreads),
                    {task.output.shape[0], task.output.shape[1], depth, op.group_size},
                    {task.output.range}};
  for (const View& operand : task.operands) dispatch.buffers.push_back(operand.range);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
