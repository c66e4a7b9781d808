// Reads the input in place, through a table of pixels for each tile, and finishes in the registers.
#include "backends/cpu/conv/narrow.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr int64_t kMostTilesInATask = 32;

// `weights` is [channels, rows, columns, group].
const float* pack_narrow_weights(const Tensor& weights, int64_t lanes, WeightStore& store) {
  const int64_t channels = weights.shape()[0], height = weights.shape()[1], width = weights.shape()[2];
  const int64_t group = weights.shape()[3], taps = height * width * group;
  auto* packed = store.allocate<float>(round_up(channels, lanes) * taps);
  for (int64_t slot = 0; slot < round_up(channels, lanes); ++slot) {
    const int64_t vector = slot / lanes, channel = std::min(vector * lanes, channels - lanes) + slot % lanes;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = tap / group / width, x = tap / group % width;
      const int64_t place = ((vector * height + y) * group + tap % group) * width + x;
      packed[place * lanes + slot % lanes] = static_cast<float>(weights.real(channel * taps + tap));
    }
  }
  return packed;
}

class NarrowRun {
 public:
  NarrowRun(const ConvShape& shape, const GemmKernels& kernels, const float* weights, const float* zeros,
            const Finisher& finisher)
      : shape_(shape),
        weights_(weights),
        zeros_(zeros),
        finisher_(finisher),
        tile_(std::max(even_part(shape.across.output, NarrowConv::kMostPixels), NarrowConv::kFewestPixels)),
        reach_((tile_ - 1) * shape.across.window.stride + shape.across.window.size),
        run_(tile_ * even_part(ceil_div(shape.across.output, tile_), kMostTilesInATask)),
        kernel_(kernels.narrow_conv(shape.group_channels, shape.across.window.size,
                                    shape.across.window.stride, tile_)) {}

  int64_t scratch_bytes() const { return shape_.down.window.size * reach_ * sizeof(float*); }

  void operator()(const Call& call) const {
    const int64_t runs = ceil_div(shape_.across.output, run_);
    call.pool.run(shape_.images * shape_.down.output * runs, [&](Tasks& tasks) {
      auto** table = reinterpret_cast<const float**>(call.scratch_for(tasks));
      while (const auto task = tasks.next()) {
        const int64_t first = *task % runs * run_, end = std::min(first + run_, shape_.across.output);
        for (int64_t column = first; column < end; column += tile_)
          convolve(call, *task / runs, column, table);
      }
    });
  }

 private:
  // `line` counts the output's rows through all images.
  void convolve(const Call& call, int64_t line, int64_t column, const float** table) const {
    const WindowAxis &down = shape_.down.window, &across = shape_.across.window;
    const int64_t channels = shape_.channels, row_length = shape_.across.input * channels;
    const float* image =
        call.operand<float>(kGemmInput) + line / shape_.down.output * shape_.down.input * row_length;
    const int64_t top = line % shape_.down.output * down.stride - down.pad_before;
    const int64_t left = column * across.stride - across.pad_before;
    const int64_t begin = std::clamp<int64_t>(-left, 0, reach_),
                  end = std::clamp(shape_.across.input - left, begin, reach_);
    for (int64_t y = 0; y < down.size; ++y) {
      const int64_t row = top + y * down.dilation, last = row >= 0 && row < shape_.down.input ? end : 0;
      for (int64_t i = 0; i < reach_; ++i)
        table[y * reach_ + i] =
            i >= begin && i < last ? image + row * row_length + (left + i) * channels : zeros_;
    }
    const int64_t first = (line * shape_.across.output + column) * channels;
    const int64_t pixels = std::min(tile_, shape_.across.output - column);
    const float* residual = call.operand<float>(kGemmResidual);
    std::byte* output = call.output + first * kLaneBytes;
    // Each tile fetches its share of the rows that the next line adds.
    const int64_t later = (top + down.reach()) * row_length + column * across.stride * down.stride * channels;
    kernel_({table, down.size, pixels, channels, weights_, finisher_.in_registers(),
             residual == nullptr ? nullptr : residual + first, reinterpret_cast<float*>(output),
             reinterpret_cast<const std::byte*>(image + later), output + pixels * channels * kLaneBytes});
    finisher_.activate(output, pixels, channels, channels);
  }

  ConvShape shape_;
  const float *weights_, *zeros_;
  Finisher finisher_;
  int64_t tile_, reach_, run_;  // The pixels that a tile writes and reads, and that a task writes.
  NarrowKernel kernel_;
};

}  // namespace

Binder compile_narrow_conv(Compilation& context, const Finisher& finisher) {
  const Conv& op = *context.node.as<Conv>();
  const GemmKernels& kernels = context.isa.float_gemm;
  const Shape shape = *known_shape(context.graph.dims(context.node.operands[kGemmWeights]));
  const WindowAxis& across = op.window[1];
  const bool suits =
      context.dtype(kGemmInput) == DType::F32 && is_float(context.dtype(kGemmWeights)) &&
      finisher.in_registers() != nullptr && shape[0] == op.groups * shape[3] && shape[0] >= kernels.lanes &&
      op.groups > 1 && across.dilation == 1 &&
      kernels.narrow_conv(shape[3], across.size, across.stride, NarrowConv::kMostPixels) != nullptr;
  if (!suits) return {};
  return [op, finisher, &kernels,
          weights = pack_narrow_weights(context.take(kGemmWeights), kernels.lanes, context.store),
          zeros = context.store.allocate<float>(shape[0])](const Step& step) {
    const NarrowRun run(ConvShape::of(op, step), kernels, weights, zeros, finisher);
    return Kernel{step.operands[kGemmWeights].shape[3] == 1 ? "depthwise_f32" : "narrow_conv_f32", run,
                  run.scratch_bytes()};
  };
}

}  // namespace nybble::cpu
