#include <algorithm>

#include "backends/cpu/operator.h"
#include "backends/cpu/ops/levels.h"
#include "backends/cpu/ops/strided_loops.h"

namespace nybble::cpu {
namespace {

// The taps of one output position along one axis.
struct Taps {
  int64_t first;  // The input position of the first that is inside.
  int64_t inside;
  int64_t counted;      // By an average.
  int64_t outputs = 1;  // That have as many, each a stride after the last.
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

std::vector<Taps> joined(const std::vector<Taps>& taps, int64_t stride) {
  std::vector<Taps> runs;
  for (const Taps& next : taps) {
    const bool continues = !runs.empty() && next.inside > 0 && next.inside == runs.back().inside &&
                           next.counted == runs.back().counted &&
                           next.first == runs.back().first + runs.back().outputs * stride;
    continues ? static_cast<void>(++runs.back().outputs) : runs.push_back(next);
  }
  return runs;
}

// Neighbouring windows at stride 1 are one window over more channels, which fills the vectors. With few
// channels, that repays pooling at stride 1 and dropping the outputs in between.
class RowPool {
 public:
  RowPool(const Pool& op, const Step& step, const ReductionKernels& kernels)
      : op_(op),
        kernels_(kernels),
        kernel_(choose_kernel(kernels, op.pooling, step.operands[0].dtype)),
        input_(step.operands[0].shape),
        output_(step.output.shape),
        channels_(output_[3]),
        stride_(op.window[1].stride),
        input_size_(size_of(step.operands[0].dtype)),
        result_size_(size_of(op.conversions.output ? DType::F32 : step.output.dtype)),
        down_(taps_along(op.window[0], input_[1], output_[1], op.pooling)),
        across_(taps_along(op.window[1], input_[2], output_[2], op.pooling)) {
    if (stride_ == 1 || stride_ <= kCacheLine / (channels_ * result_size_)) {
      across_ = joined(across_, stride_);
      if (stride_ > 1) undropped_at_ = scratch_.add(input_[2] * channels_ * result_size_);
    }
    const double rows = op.window[0].size, columns = op.window[1].size;
    if (!op.conversions.input && rows * columns > 2 * (rows * stride_ + columns))
      folded_rows_at_ = scratch_.add(input_[2] * channels_ * input_size_);
    if (op.conversions.output) reals_at_ = scratch_.add(output_[2] * channels_ * result_size_);
  }

  int64_t scratch_bytes() const { return scratch_.size(); }

  void operator()(const Call& call) const {
    call.pool.run(output_[0] * output_[1], [&](Tasks& tasks) {
      while (const auto row = tasks.next()) pool_row(call, *row, call.scratch_for(tasks));
    });
  }

 private:
  void pool_row(const Call& call, int64_t row, std::byte* scratch) const {
    const Taps& y = down_[row % output_[1]];
    const int64_t input_length = input_[2] * channels_, length = output_[2] * channels_;
    const std::byte* first =
        call.operands[0] + (row / output_[1] * input_[1] + y.first) * input_length * input_size_;
    PoolWindow window{.rows = y.inside,
                      .row_stride = op_.window[0].dilation * input_length,
                      .column_stride = op_.window[1].dilation * channels_,
                      .levels = levels_of(op_.conversions.input)};
    if (folded_rows_at_) {  // A large window is cheaper one axis at a time.
      kernel_({first, y.inside, window.row_stride, 1, 0, input_length, 1}, scratch + *folded_rows_at_);
      first = scratch + *folded_rows_at_;
      window.rows = 1;
    }
    std::byte* results = reals_at_ ? scratch + *reals_at_ : call.output + row * length * result_size_;
    for (const Taps& x : across_) {
      window.first = first + x.first * channels_ * input_size_;
      window.columns = x.inside;
      window.channels = ((x.outputs - 1) * stride_ + 1) * channels_;
      window.divisor = static_cast<float>(y.counted * x.counted);
      if (x.outputs > 1 && undropped_at_) {
        kernel_(window, scratch + *undropped_at_);
        copy_to_dense({scratch + *undropped_at_, x.outputs, stride_ * channels_, channels_, 1}, result_size_,
                      results);
      } else {
        kernel_(window, results);
      }
      results += x.outputs * channels_ * result_size_;
    }
    if (reals_at_) {
      kernels_.quantize(reinterpret_cast<const float*>(scratch + *reals_at_), length,
                        levels_of(op_.conversions.output),
                        reinterpret_cast<uint8_t*>(call.output) + row * length);
    }
  }

  Pool op_;
  const ReductionKernels& kernels_;
  PoolKernel kernel_;
  Shape input_, output_;
  int64_t channels_, stride_, input_size_, result_size_;
  std::vector<Taps> down_, across_;
  ScratchLayout scratch_;
  std::optional<int64_t> undropped_at_, folded_rows_at_, reals_at_;
};

}  // namespace

Binder compile_pool(Compilation& context) {
  return [op = *context.node.as<Pool>(), &kernels = context.isa.reductions](const Step& step) {
    const RowPool pool(op, step, kernels);
    return Kernel{"pool", pool, pool.scratch_bytes()};
  };
}

Binder compile_pool_arg_max(Compilation& context) {
  return [window = context.node.as<PoolArgMax>()->window,
          kernel = context.isa.reductions.pool_arg_max](const Step& step) {
    const int64_t height = step.operands[0].shape[1], width = step.operands[0].shape[2];
    const auto run =
        [=, shape = step.output.shape, across = window[1].resolved(width),
         down = taps_along(window[0], height, step.output.shape[1], Pooling::Max)](const Call& call) {
          call.pool.for_each(shape[0] * shape[1], [&](int64_t row) {
            const Taps& y = down[row % shape[1]];
            kernel({call.operand<float>(0) + row / shape[1] * height * width, y.first * width, y.inside,
                    window[0].dilation * width, width, across.size, across.stride, across.dilation,
                    across.pad_before, shape[2], reinterpret_cast<int32_t*>(call.output) + row * shape[2]});
          });
        };
    return Kernel{"pool_arg_max", run};
  };
}

}  // namespace nybble::cpu
