#include <algorithm>

#include "backends/cpu/levels.h"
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
  if (pooling != Pooling::Max) return is_8bit(dtype) ? kernels.average_pool_of_levels : kernels.average_pool;
  return dtype == DType::F32  ? kernels.max_pool
         : dtype == DType::U8 ? kernels.max_pool_u8
                              : kernels.max_pool_i8;
}

}  // namespace

Binder compile_pool(Compilation& context) {
  const Pool& op = *context.node.as<Pool>();
  const ReductionKernels& kernels = context.isa.reductions;
  return [op, &kernels, kernel = choose_kernel(kernels, op.pooling, context.dtype(0))](const Step& step) {
    const Shape input = step.operands[0].shape;
    const Shape shape = step.output.shape;
    const std::vector<Taps> down = taps_along(op.window[0], input[1], shape[1], op.pooling);
    const std::vector<Taps> across = taps_along(op.window[1], input[2], shape[2], op.pooling);
    const int64_t channels = shape[3];
    const int64_t row_length = shape[2] * channels;
    const int64_t input_pixel = channels * size_of(step.operands[0].dtype);
    const bool quantizes = op.conversions.output.has_value();
    const int64_t result_size = size_of(quantizes ? DType::F32 : step.output.dtype);
    const Levels read = levels_of(op.conversions.input), written = levels_of(op.conversions.output);
    const auto pool_row = [=, &kernels](const Call& call, int64_t row, std::byte* scratch) {
      const Taps& y = down[row % shape[1]];
      const std::byte* first_row =
          call.operands[0] + (row / shape[1] * input[1] + y.first) * input[2] * input_pixel;
      std::byte* results = quantizes ? scratch : call.output + row * row_length * result_size;
      for (const Taps& x : across) {
        kernel({first_row + x.first * input_pixel, y.inside, op.window[0].dilation * input[2] * channels,
                x.inside, op.window[1].dilation * channels, channels,
                static_cast<float>(y.counted * x.counted), read},
               results);
        results += channels * result_size;
      }
      if (quantizes) {
        kernels.quantize(reinterpret_cast<const float*>(scratch), row_length, written,
                         reinterpret_cast<uint8_t*>(call.output) + row * row_length);
      }
    };
    const auto run = [=](const Call& call) {
      call.pool.run(shape[0] * shape[1], [&](Tasks& tasks) {
        while (const auto row = tasks.next()) pool_row(call, *row, call.scratch_for(tasks));
      });
    };
    return Kernel{"pool", run, quantizes ? row_length * result_size : 0};
  };
}

}  // namespace nybble::cpu
