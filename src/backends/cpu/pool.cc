#include <algorithm>

#include "backends/cpu/operator.h"

namespace nybble::cpu {
namespace {

// The taps of one output position along one axis.
struct Taps {
  int64_t first;  // The input position of the first that is inside.
  int64_t inside;
  int64_t counted;  // By an average.
};

std::vector<Taps> taps_along(const WindowAxis& window, int64_t input_size, int64_t output_size,
                             Pooling pooling) {
  const WindowAxis axis = window.resolved(input_size);
  std::vector<Taps> taps(output_size);
  for (int64_t i = 0; i < output_size; ++i) {
    const int64_t start = i * axis.stride - axis.pad_before;
    const auto before = [&](int64_t limit) {
      return std::min(axis.size, ceil_div(std::max<int64_t>(limit - start, 0), axis.dilation));
    };
    const int64_t inside = before(input_size) - before(0);
    taps[i] = {inside > 0 ? start + before(0) * axis.dilation : 0, inside,
               pooling == Pooling::AverageWithPads ? before(input_size + axis.pad_after) : inside};
  }
  return taps;
}

PoolKernel choose_kernel(const ReductionKernels& kernels, Pooling pooling, DType dtype) {
  if (pooling != Pooling::Max) return kernels.average_pool;
  return dtype == DType::F32  ? kernels.max_pool
         : dtype == DType::U8 ? kernels.max_pool_u8
                              : kernels.max_pool_i8;
}

}  // namespace

Binder compile_pool(Compilation& context) {
  const Pool& op = *context.node.as<Pool>();
  return [op, kernel = choose_kernel(context.isa.reductions, op.pooling, context.node.type.dtype)](
             const Step& step) {
    const Shape input = step.operands[0].shape;
    const Shape shape = step.output.shape;
    const std::vector<Taps> down = taps_along(op.window[0], input[1], shape[1], op.pooling);
    const std::vector<Taps> across = taps_along(op.window[1], input[2], shape[2], op.pooling);
    const int64_t channels = shape[3];
    const int64_t pixel_bytes = channels * size_of(step.output.dtype);
    const auto run = [=](const Call& call) {
      call.pool.for_each(shape[0] * shape[1], [&](int64_t row) {
        const Taps& y = down[row % shape[1]];
        const std::byte* first_row =
            call.operands[0] + (row / shape[1] * input[1] + y.first) * input[2] * pixel_bytes;
        std::byte* output = call.output + row * shape[2] * pixel_bytes;
        for (const Taps& x : across) {
          kernel({first_row + x.first * pixel_bytes, y.inside, op.window[0].dilation * input[2] * channels,
                  x.inside, op.window[1].dilation * channels, channels,
                  static_cast<float>(y.counted * x.counted)},
                 output);
          output += pixel_bytes;
        }
      });
    };
    return Kernel{"pool", run};
  };
}

}  // namespace nybble::cpu
