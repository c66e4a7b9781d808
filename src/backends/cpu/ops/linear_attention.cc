#include <algorithm>

#include "backends/cpu/operator.h"
#include "backends/linear_attention_sizes.h"

namespace nybble::cpu {
namespace {

constexpr float kNoDecay = 1;

// One strip of columns of one head's state, whose number counts through the sequences.
Recurrence recurrence_at(const Call& call, const LinearAttentionSizes& sizes, int64_t matrix,
                         int64_t column) {
  const int64_t batch = matrix / sizes.heads, head = matrix % sizes.heads;
  const auto by_token = [&](int slot, int64_t heads, int64_t length,
                            int64_t first = 0) -> Recurrence::Tokens {
    if (call.operands[slot] == nullptr) return {};
    const int64_t own_head = head * heads / sizes.heads;
    return {call.operand<float>(slot) + (batch * sizes.tokens * heads + own_head) * length + first,
            heads * length};
  };
  const int64_t in_state = matrix * sizes.depth * sizes.width + column;
  const float* initial = call.operand<float>(kLinearState);
  auto* states = reinterpret_cast<float*>(call.output);
  const int64_t outputs = sizes.heads * sizes.readers() * sizes.width;
  return {.q = by_token(kLinearQ, sizes.query_heads, sizes.depth),
          .k = by_token(kLinearK, sizes.key_heads, sizes.depth),
          .v = by_token(kLinearV, sizes.heads, sizes.width, column),
          .decay = sizes.decays > 0 ? by_token(kLinearDecay, sizes.heads, sizes.decays)
                                    : Recurrence::Tokens{&kNoDecay},
          .rate = by_token(kLinearRate, sizes.heads, 1),
          .decay_step = sizes.decays > 1,
          .tokens = sizes.tokens,
          .depth = sizes.depth,
          .width = sizes.width,
          .readers = sizes.readers(),
          .initial = initial == nullptr ? nullptr : initial + in_state,
          .saved = states + sizes.empty_snapshots() * sizes.state_size() + in_state,
          .saved_stride = sizes.state_size(),
          .first_saved = std::max<int64_t>(sizes.tokens - sizes.snapshots, 0),
          .output = states + sizes.snapshots * sizes.state_size() + batch * sizes.tokens * outputs +
                    head * sizes.readers() * sizes.width + column,
          .output_stride = outputs};
}

}  // namespace

Binder compile_linear_attention(Compilation& context) {
  return [op = *context.node.as<LinearAttention>(),
          &kernels = context.isa.linear_attention](const Step& step) {
    const LinearAttentionSizes sizes(op, step.operands);
    const int64_t strips = ceil_div(sizes.width, kernels.max_columns);
    const auto run = [op, sizes, strips, &kernels](const Call& call) {
      std::fill_n(reinterpret_cast<float*>(call.output), sizes.empty_snapshots() * sizes.state_size(), 0.0F);
      call.pool.run(sizes.batch * sizes.heads * strips, [&](Tasks& tasks) {
        while (const auto task = tasks.next()) {
          const int64_t column = *task % strips * kernels.max_columns;
          Recurrence work = recurrence_at(call, sizes, *task / strips, column);
          work.columns = std::min(kernels.max_columns, sizes.width - column);
          work.scale = op.scale;
          kernels.recur(work, call.scratch_for(tasks));
        }
      });
    };
    return Kernel{"linear_attention", run, sizes.depth * kernels.max_columns * int64_t{sizeof(float)}};
  };
}

}  // namespace nybble::cpu
