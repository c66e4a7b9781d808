#include <algorithm>

#include "backends/linear_attention_sizes.h"
#include "backends/vulkan/operators.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {

void encode_linear_attention(const Task& task, Encoder& encoder) {
  constexpr int64_t kRowsInRegisters = 8;
  const auto& op = std::get<LinearAttention>(task.op);
  const LinearAttentionSizes sizes(op, task.operands);
  const int64_t threads = std::max<int64_t>(32, encoder.capabilities().subgroup_size);
  const int64_t lanes =
      std::min<int64_t>(power_of_two_from(ceil_div(sizes.depth, kRowsInRegisters)), threads);
  Dispatch dispatch{
      {encoder.with_subgroups(Shader::LinearAttention, Shader::LinearAttentionSubgroup),
       threads,
       {sizes.width % 4 == 0, lanes, ceil_div(sizes.depth, lanes), sizes.readers(), sizes.decays,
        task.operands[kLinearState].present(), task.operands[kLinearRate].present()}},
      ceil_div(sizes.batch * sizes.heads * ceil_div(sizes.width, 4) * lanes, threads),
      {sizes.batch, sizes.tokens, sizes.heads, sizes.query_heads, sizes.key_heads, sizes.depth, sizes.width,
       sizes.snapshots, sizes.empty_snapshots(), op.scale},
      {task.output.range}};
  for (const View& operand : task.operands) dispatch.buffers.push_back(operand.range);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
