// Softmax, Norm and Attention.
#include <algorithm>

#include "backends/cpu/operator.h"

namespace nybble::cpu {
namespace {

// `transform(call, input, count, output)` does one row along the last axis.
template <class Transform>
Kernel bind_rows(const char* name, const Step& step, Transform transform) {
  constexpr int64_t kTaskElements = 4096;
  const int64_t count = step.output.shape.back();
  const int64_t total = element_count(step.output.shape);
  const int64_t per_task = round_up(kTaskElements, count);
  return {name, [=](const Call& call) {
            call.pool.for_each(ceil_div(total, per_task), [&](int64_t task) {
              for (int64_t i = task * per_task; i < std::min(total, (task + 1) * per_task); i += count)
                transform(call, call.operand<float>(0) + i, count, reinterpret_cast<float*>(call.output) + i);
            });
          }};
}

Kernel bind_attention(const Attention& op, const AttentionKernels& kernels, const Step& step) {
  const std::vector<TensorRef> operands = step.operands;
  const int64_t batches = operands[0].shape[0];
  const int64_t heads = operands[0].shape[1];
  const int64_t queries = operands[0].shape[2];
  const int64_t depth = operands[0].shape[3];
  const int64_t heads_per_key = heads / operands[1].shape[1];
  const int64_t most_keys = operands[1].shape[2];
  const int64_t width = operands[2].shape[3];
  const int64_t blocks = ceil_div(queries, kernels.max_queries);
  const auto run = [=, &kernels](const Call& call) {
    call.pool.run(batches * heads * blocks, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t query = *task % blocks * kernels.max_queries;
        const int64_t head = *task / blocks % heads;
        const int64_t batch = *task / blocks / heads;
        const int32_t* kept = call.operand<int32_t>(4);
        const int64_t keys =
            kept == nullptr ? most_keys : std::clamp<int64_t>(kept[batch] + queries, 0, most_keys);
        const auto rows = [&](int slot, int64_t own_head, int64_t first) -> AttentionBlock::Rows {
          if (call.operands[slot] == nullptr) return {};
          const Shape& strides = operands[slot].strides;
          return {call.operand<float>(slot) + batch * strides[0] + own_head * strides[1] + first * strides[2],
                  strides[2]};
        };
        kernels.attend({.q = rows(0, head, query),
                        .k = rows(1, head / heads_per_key, 0),
                        .v = rows(2, head / heads_per_key, 0),
                        .mask = rows(3, head, query),
                        .mask_varies_by_key = operands[3].present() && operands[3].strides[3] != 0,
                        .output = reinterpret_cast<float*>(call.output) +
                                  ((batch * queries + query) * heads + head) * width,
                        .output_stride = heads * width,
                        .queries = std::min(kernels.max_queries, queries - query),
                        .keys = keys,
                        .depth = depth,
                        .width = width,
                        .first_query_sees = op.causal ? query + keys - queries + 1 : keys,
                        .scale = op.scale},
                       call.scratch_for(tasks));
      }
    });
  };
  return {"attention", run, kernels.scratch_bytes(depth, width)};
}

}  // namespace

Binder compile_softmax(Compilation& context) {
  return [op = *context.node.as<Softmax>(), kernel = context.isa.reductions.softmax](const Step& step) {
    return bind_rows("softmax", step, [=](const Call&, const float* input, int64_t count, float* output) {
      kernel(input, count, op.logarithm, output);
    });
  };
}

Binder compile_norm(Compilation& context) {
  return [op = *context.node.as<Norm>(), kernel = context.isa.reductions.normalize](const Step& step) {
    return bind_rows("norm", step, [=](const Call& call, const float* input, int64_t count, float* output) {
      const bool centred = op.normalization == Normalization::Layer;
      kernel(input, count, {call.operand<float>(1), call.operand<float>(2), op.epsilon, centred}, output);
    });
  };
}

Binder compile_attention(Compilation& context) {
  return [op = *context.node.as<Attention>(), &kernels = context.isa.attention](const Step& step) {
    return bind_attention(op, kernels, step);
  };
}

}  // namespace nybble::cpu
