#include <algorithm>

#include "backends/cpu/operator.h"
#include "backends/indices.h"

namespace nybble::cpu {

Binder compile_interpolate(Compilation& context) {
  constexpr int64_t kTaskElements = 8192;
  return [axis = context.node.as<Interpolate>()->axis,
          kernel = context.isa.reductions.interpolate](const Step& step) {
    const std::span shape(step.operands[0].shape);
    const int64_t outer = element_count(shape.first(axis));
    const int64_t size = shape[axis];
    const int64_t inner = element_count(shape.subspan(axis + 1));
    const int64_t taps = step.operands[1].shape[0];
    const int64_t count = step.operands[1].shape[1];
    const int64_t per_task = ceil_div(kTaskElements, std::max<int64_t>(inner, 1));
    const auto run = [=](const Call& call) {
      const auto* positions = call.operand<int32_t>(1);
      for (int32_t position : std::span(positions, taps * count)) {
        if (position < 0 || position >= size) throw index_error(position, size);
      }
      call.pool.for_each(ceil_div(outer * count, per_task), [&](int64_t task) {
        const int64_t end = std::min(outer * count, (task + 1) * per_task);
        for (int64_t slice = task * per_task; slice < end;) {
          const int64_t n = slice % count;
          const int64_t slices = std::min(end - slice, count - n);
          kernel({call.operand<float>(0) + slice / count * size * inner, positions + n,
                  call.operand<float>(2) + n, taps, count, slices, inner,
                  reinterpret_cast<float*>(call.output) + slice * inner});
          slice += slices;
        }
      });
    };
    return Kernel{"interpolate", run};
  };
}

}  // namespace nybble::cpu
