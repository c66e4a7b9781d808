// Int8 input, and a few rows of float input, meet the weights while those are still packed. More float
// rows repay expanding them, a depth block at a time, for the ordinary float kernels.
#include <algorithm>
#include <cmath>

#include "backends/cpu/gemm/group_weights.h"
#include "backends/cpu/gemm/tiled_gemm.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kBlockInputBytes = 256 << 10;
constexpr int64_t kStreamingDistance = 4096;  // Bytes of weights that are in flight when each is used once.
constexpr int64_t kParallelInput = 16 << 10;  // Elements.

class PackedGemm {
 public:
  PackedGemm(const ConvShape& shape, const GroupWeights& weights, const PackedGemmKernels& kernels,
             const Finisher& finisher, int threads)
      : weights_(weights),
        kernels_(kernels),
        finisher_(finisher),
        rows_(shape.across.output),
        columns_(shape.output_channels),
        // Small products need fine tasks for the threads to finish together.
        strip_width_(columns_ < 4 * tasks_wanted(threads) * kStripColumns ? weights.panel_width()
                                                                          : kStripColumns),
        strips_(ceil_div(columns_, strip_width_)) {
    const GroupPanel panel = weights.panel(0);
    row_ = {nullptr, shape.channels, panel.groups * panel.group_size,
            std::min(panel.group_size, kernels.largest_block), panel.bits};
    stride_ = spread_stride(row_.padded_count * kernels.element_size);
    const int64_t shared_out = rows_ * strips_ / tasks_wanted(threads);
    block_rows_ = round_up(even_part(rows_, std::min({kBlockInputBytes / stride_, shared_out, int64_t{128}})),
                           kernels.tile_rows);
  }

  int64_t thread_scratch() const { return block_rows_ * strip_width_ * sizeof(float); }
  int64_t shared_scratch() const { return rows_ * (stride_ + blocks() * sizeof(InputBlock)); }

  void prepare(const Call& call) const {
    const int64_t per_task = round_up(ceil_div(kParallelInput, stride_), 8);
    call.pool.for_each(ceil_div(rows_, per_task), [&](int64_t task) {
      for (int64_t r = task * per_task; r < std::min(rows_, (task + 1) * per_task); ++r) {
        InputRow row = row_;
        row.values = call.operand<float>(kGemmInput) + r * row.count;
        kernels_.prepare(row, call.shared_scratch + r * stride_, input_blocks(call) + r, rows_);
      }
    });
  }

  // Float kernels take the zero points out afterwards, which would turn an infinity into NaN.
  bool has_modest_sums(const Call& call) const {
    return std::all_of(input_blocks(call), input_blocks(call) + rows_ * blocks(), is_modest);
  }

  void multiply(const Call& call, bool modest_rows_only) const {
    call.pool.run(ceil_div(rows_, block_rows_) * strips_, [&](Tasks& tasks) {
      auto* sums = reinterpret_cast<float*>(call.scratch_for(tasks));
      while (const auto task = tasks.next())
        multiply(call, *task / strips_ * block_rows_, *task % strips_ * strip_width_, sums, modest_rows_only);
    });
  }

 private:
  static bool is_modest(const InputBlock& block) { return std::abs(block.float_sum) < 0x1p100F; }
  int64_t blocks() const { return row_.padded_count / row_.block_size; }
  InputBlock* input_blocks(const Call& call) const {
    return reinterpret_cast<InputBlock*>(call.shared_scratch + rows_ * stride_);
  }

  void multiply(const Call& call, int64_t row, int64_t column, float* sums, bool modest_rows_only) const {
    const int64_t rows = std::min(block_rows_, rows_ - row);
    const int64_t columns = std::min(strip_width_, columns_ - column);
    const int64_t width = round_up(columns, weights_.panel_width());
    // The tiles of one panel share the fetching of the next.
    const int64_t tiles = ceil_div(rows, kernels_.tile_rows);
    const int64_t lines =
        ceil_div(weights_.panel_bytes(), kCacheLine * std::max<int64_t>(blocks() * tiles, 1));
    for (int64_t c = 0; c < columns; c += weights_.panel_width()) {
      const GroupPanel panel = weights_.panel(column + c);
      kernels_.multiply({panel, call.shared_scratch + row * stride_, stride_, input_blocks(call) + row, rows_,
                         row_.block_size, rows, sums + c, width,
                         panel.data + (tiles == 1 ? kStreamingDistance : weights_.panel_bytes()), lines});
    }
    if (!modest_rows_only) return finisher_(call, {sums, width, rows, columns, row, column, columns_});
    for (int64_t r = 0; r < rows; ++r) {
      int64_t block = 0;
      while (block < blocks() && is_modest(input_blocks(call)[block * rows_ + row + r])) ++block;
      if (block == blocks())
        finisher_(call, {sums + r * width, width, 1, columns, row + r, column, columns_});
    }
  }

  GroupWeights weights_;
  const PackedGemmKernels& kernels_;
  Finisher finisher_;
  int64_t rows_, columns_, strip_width_, strips_;
  InputRow row_;
  int64_t stride_, block_rows_;
};

}  // namespace

Binder compile_quantized_matmul(Compilation& context) {
  const GroupWeights weights(context);
  const InstructionSet& isa = context.isa;
  const GroupPanel panel = weights.panel(0);
  const bool may_quantize =
      context.node.as<QuantizedMatMul>()->allow_int8_input || context.precision == Precision::Fast;
  const bool quantizes = may_quantize && panel.zero_point_type != Stored::Floats;
  return [=, &isa, finisher = Finisher(context), threads = context.pool.size()](const Step& step) -> Kernel {
    const int64_t columns = step.output.shape.back();
    const int64_t rows = element_count(step.output.shape) / columns;
    const ConvShape shape = ConvShape::of_matrix(rows, step.operands[kGemmInput].shape.back(), columns);
    const PackedGemmKernels& kernels = quantizes ? isa.integer_groups : isa.float_groups.few_rows;
    const PanelLayout layout{&isa.float_gemm, columns, 1, shape.channels};
    const TiledGemm expanding({shape, InputForm(isa.float_gemm, DType::F32, 0), layout}, finisher, threads);
    if (!quantizes && rows > 2 * kernels.tile_rows)
      return {"quantized_matmul_expanding", [=](const Call& call) { expanding.run(call, weights); },
              expanding.scratch_bytes()};
    const PackedGemm packed(shape, weights, kernels, finisher, threads);
    auto run = [=](const Call& call) {
      packed.prepare(call);
      const bool has_wild_rows = !quantizes && !packed.has_modest_sums(call);
      if (has_wild_rows) expanding.run(call, weights);
      packed.multiply(call, has_wild_rows);
    };
    return {quantizes ? "quantized_matmul_int8" : "quantized_matmul_f32", run,
            std::max(packed.thread_scratch(), quantizes ? 0 : expanding.scratch_bytes()),
            packed.shared_scratch()};
  };
}

}  // namespace nybble::cpu
