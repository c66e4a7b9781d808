#include "backends/cpu/gemm/clipped_gemm.h"

#include <algorithm>

#include "backends/cpu/conv/input_window.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kClippedMostPixels = 384;
constexpr int64_t kClippedFewestPixels = 24;
constexpr int64_t kMostClippedBytes = 224 << 10;
constexpr int64_t kClippedChunkRows =
    56;  // Finished together, while their sums are in the first-level cache.

}  // namespace

class ClippedGemm::Worker {
 public:
  Worker(const ClippedGemm& product, const Call& call, const InputWindow& window, std::byte* scratch)
      : product_(product),
        problem_(product.problem_),
        call_(call),
        window_(window),
        scratch_(scratch),
        excesses_(reinterpret_cast<Excess*>(scratch + product.excesses_at_)) {}

  void run(int64_t task) {
    if (const int64_t block = task / product_.strips_; block != prepared_) prepare(block);
    const ClippedWeights& weights = product_.weights_;
    const int64_t depth = product_.depth();
    const int64_t column = task % product_.strips_ * kStripColumns;
    const int64_t columns_left = problem_.layout.padded_columns() - column;
    const int64_t width = std::min(kStripColumns, columns_left);
    const std::byte* panels = weights.panels_from(slice_->matrix, column);
    // After the last weights, it is the next block's input that is needed.
    const std::span<const std::byte> upcoming =
        columns_left > width
            ? std::span(panels + width * depth, std::min(width, columns_left - width) * depth)
            : following_;
    const int64_t tile_steps = ceil_div(rows_, ClippedKernels::kTileRows) *
                               ceil_div(width, problem_.layout.panel_width) * depth / kLaneBytes;
    const int64_t prefetch_step = std::min(ceil_div(std::ssize(upcoming), tile_steps), kCacheLine);
    const int64_t chunk = round_up(even_part(rows_, kClippedChunkRows), ClippedKernels::kTileRows);
    auto* sums = reinterpret_cast<int32_t*>(scratch_ + product_.sums_at_);
    const Excess* excess = excesses_;
    for (int64_t row = 0; row < rows_; row += chunk) {
      const int64_t count = std::min(chunk, rows_ - row);
      const Excess* end = std::ranges::lower_bound(excess, excesses_end_, row + count, {}, &Excess::row);
      weights.kernels().multiply({.rows = {scratch_ + product_.clipped_at_ + row * depth, count, depth},
                                  .joins_steps = window_.joins_steps,
                                  .weights = panels,
                                  .columns = width,
                                  .unit_offsets = weights.unit_offsets(slice_->matrix) + column,
                                  .zero_point = problem_.form.zero_point - window_.low,
                                  .excesses = excess,
                                  .excess_count = end - excess,
                                  .first_row = row,
                                  .sums = sums,
                                  .prefetch = upcoming.data() + row * std::ssize(upcoming) / rows_,
                                  .prefetch_step = prefetch_step});
      excess = end;
      product_.finisher_(
          call_, {sums, width, count, std::min(width, problem_.layout.columns - column), first_row_ + row,
                  slice_->first_column + column, problem_.shape.output_channels});
    }
  }

 private:
  void prepare(int64_t index) {
    prepared_ = index;
    slice_ = &problem_.slices[index % problem_.slices.size()];
    const PixelBlock block = product_.blocks_[index / problem_.slices.size()];
    rows_ = block.pixels();
    first_row_ = slice_->first_row + block.first_pixel(problem_.shape);
    const std::byte* input = call_.operands[kGemmInput] + slice_->first_input;
    following_ = product_.patch_.following(input, block);
    auto* starts = reinterpret_cast<const std::byte**>(scratch_ + product_.starts_at_);
    product_.patch_.prepare(input, block, scratch_ + product_.patch_at_, starts);
    excesses_end_ =
        excesses_ + product_.weights_.kernels().clip({gather(starts), rows_, product_.depth()}, window_,
                                                     scratch_ + product_.clipped_at_, excesses_);
  }

  // Each pixel's input in one piece, right after the last pixel's.
  const std::byte* gather(const std::byte** starts) const {
    const int64_t length = problem_.layout.segment_length;
    const auto leaves_gap = [&](const std::byte* row, const std::byte* next) { return next - row != length; };
    if (problem_.layout.segments == 1 &&
        std::adjacent_find(starts, starts + rows_, leaves_gap) == starts + rows_)
      return starts[0];
    std::byte* output = scratch_ + product_.gathered_at_;
    for (const std::byte* start : std::span(starts, rows_)) {
      for (const int64_t offset : product_.segment_offsets_)
        output = std::copy_n(start + offset, length, output);
    }
    return scratch_ + product_.gathered_at_;
  }

  const ClippedGemm& product_;
  const GemmProblem& problem_;
  const Call& call_;
  InputWindow window_;
  std::byte* scratch_;
  Excess* excesses_;

  int64_t prepared_ = -1;  // A thread's consecutive tasks often share their input.
  const Slice* slice_ = nullptr;
  const Excess* excesses_end_ = nullptr;
  std::span<const std::byte> following_;
  int64_t rows_ = 0, first_row_ = 0;
};

ClippedGemm::ClippedGemm(GemmProblem problem, ClippedWeights weights, const Finisher& finisher, int threads)
    : problem_(std::move(problem)),
      weights_(std::move(weights)),
      finisher_(finisher),
      strips_(ceil_div(problem_.layout.columns, kStripColumns)),
      blocks_(choose_blocks(threads)),
      patch_(make_patch()),
      segment_offsets_(patch_.segment_offsets()) {
  const int64_t rows = blocks_.largest().pixels();
  sums_at_ = scratch_.add(kClippedChunkRows * kStripColumns * kLaneBytes);
  starts_at_ = scratch_.add(rows * sizeof(std::byte*));
  clipped_at_ = scratch_.add(rows * depth());
  patch_at_ = scratch_.add(patch_.bytes());
  gathered_at_ = scratch_.add(rows * depth());
  // Last, since little of it is ever touched.
  excesses_at_ = scratch_.add((rows * depth() + ClippedKernels::kSpareExcesses) * sizeof(Excess));
}

PixelBlocks ClippedGemm::choose_blocks(int threads) const {
  return balanced_blocks(problem_.shape, {.most_pixels = std::clamp(kMostClippedBytes / depth(),
                                                                    kClippedFewestPixels, kClippedMostPixels),
                                          .fewest_pixels = kClippedFewestPixels,
                                          .overhead = 8,
                                          .tasks_each = std::ssize(problem_.slices) * strips_,
                                          .threads = threads});
}

// Bytes stay as they are stored, until they are clipped.
Patch ClippedGemm::make_patch() const {
  const InputForm stored(weights_.kernels().byte_lanes, DType::U8,
                         problem_.form.zero_point ^ problem_.form.flip, problem_.form.planar);
  return {problem_.shape, stored, problem_.joins_taps(), blocks_.largest()};
}

bool ClippedGemm::try_to_run(const Call& call) const {
  const ConvShape& shape = problem_.shape;
  const int64_t size = shape.images * shape.down.input * shape.across.input * shape.channels;
  const std::optional<InputWindow> window =
      choose_window(std::span(call.operands[kGemmInput], size), problem_.form.flip, weights_.joined_span(),
                    blocks_.largest().pixels(), problem_.layout.columns);
  if (!window) return false;
  call.pool.run(blocks_.count() * std::ssize(problem_.slices) * strips_, [&](Tasks& tasks) {
    Worker worker(*this, call, *window, call.scratch_for(tasks));
    while (const auto task = tasks.next()) worker.run(*task);
  });
  return true;
}

}  // namespace nybble::cpu
