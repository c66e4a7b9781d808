// Softmax and Norm.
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

}  // namespace nybble::cpu
