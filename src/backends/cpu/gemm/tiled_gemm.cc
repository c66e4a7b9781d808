#include "backends/cpu/gemm/tiled_gemm.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr int64_t kMostPixels = 384;
constexpr int64_t kMostNarrowStripPixels = 1024;
constexpr int64_t kFewestPixels = 24;  // Fewer would not repay reading the weights.
constexpr int64_t kMostPatchBytes = 384 << 10;
constexpr int64_t kMostBfloatTileBytes = 1 << 20;  // Processors with AMX have twice that in each core.
constexpr int64_t kMostSharedBytes = 4 << 20;
constexpr int64_t kDepthBlockSteps = 192;
constexpr int64_t kChunkRows = 48;  // Finished together, while their sums are in the first-level cache.
constexpr int64_t kMostPanels = 8;  // In a strip.

}  // namespace

class TiledGemm::Worker {
 public:
  Worker(const TiledGemm& product, const Call& call, const PanelSource& weights, std::byte* scratch)
      : product_(product),
        layout_(product.problem_.layout),
        kernels_(*layout_.kernels),
        multiply_(product.matrix_unit_ != nullptr ? product.matrix_unit_->multiply : kernels_.multiply),
        tile_rows_(product.matrix_unit_ != nullptr ? 2 * MatrixUnit::kSide : kernels_.tile_rows),
        call_(call),
        weights_(weights),
        scratch_(scratch),
        starts_(reinterpret_cast<const std::byte**>(scratch + product.starts_at_)),
        row_sums_(reinterpret_cast<int32_t*>(scratch + product.row_sums_at_)) {}

  void share(const PixelBlock& block) { gather(call_.operands[kGemmInput], block, shared_rows(block)); }

  void run(int64_t task) {
    if (const int64_t block = task / product_.strips_; block != prepared_) prepare(block);
    const int64_t strip = product_.strip_columns_;
    column_ = task % product_.strips_ * strip;
    width_ = std::min(strip, layout_.padded_columns() - column_);
    const std::vector<DepthBlock>& depth_blocks = product_.depth_blocks_;
    const int64_t chunk = round_up(ceil_div(rows_, std::max<int64_t>(rows_ / kChunkRows, 1)), tile_rows_);
    const int64_t columns = std::min(strip, layout_.columns - column_);
    const int64_t stride = product_.problem_.shape.output_channels;
    const bool fits_registers = product_.finisher_.in_registers() != nullptr &&
                                product_.matrix_unit_ == nullptr && !reads_halves() &&
                                columns % (layout_.is_integer() ? layout_.panel_width : kernels_.lanes) == 0;
    for (const DepthBlock& depth_block : depth_blocks) {
      const bool is_last = &depth_block == &depth_blocks.back();
      const bool finishes = fits_registers && is_last && depth_block.steps > 0;
      const auto [begin, end] =
          finishes ? std::pair{int64_t{0}, rows_} : product_.pixels_to_multiply(depth_block, block_);
      if (depth_block.steps > 0 && begin < end) fetch_panels(depth_block);
      for (int64_t row = 0; row < rows_; row += chunk) {
        const int64_t count = std::min(chunk, rows_ - row);
        auto* sums = reinterpret_cast<int32_t*>(scratch_ + product_.sums_at_) +
                     (depth_blocks.size() > 1 ? row * width_ : 0);
        const int64_t first = std::max(row, begin);
        const int64_t last = std::min(row + count, end);
        if (first < last) multiply(depth_block, first, last - first, sums + (first - row) * width_, finishes);
        const int64_t column = slice_->first_column + column_;
        if (finishes) {
          product_.finisher_.activate(call_.output + ((first_row_ + row) * stride + column) * kLaneBytes,
                                      count, columns, stride);
        } else if (is_last) {
          finish({sums, width_, count, columns, row, column, stride});
        }
      }
    }
  }

 private:
  struct Panel {
    const std::byte* lanes;
    int64_t vectors;
    const std::byte* upcoming;  // What to fetch while it is in use.
    int64_t upcoming_per_row;
    int64_t upcoming_per_step;
  };

  // Its rows are counted from the block's first.
  void finish(OutputBlock sums) const {
    if (!product_.slides_) {
      sums.first_row += first_row_;
      return product_.finisher_(call_, sums);
    }
    const int64_t row_pixels = product_.patch_.row_pixels(), image_pixels = product_.patch_.image_pixels();
    for (int64_t row = sums.first_row, end = row + sums.rows; row < end;
         row += row_pixels - row % row_pixels) {
      const int64_t y = row % image_pixels / row_pixels, x = row % row_pixels;
      if (y >= block_.rows || x >= block_.columns) continue;
      OutputBlock line = sums;
      line.sums = static_cast<int32_t*>(sums.sums) + (row - sums.first_row) * width_;
      line.rows = std::min(block_.columns - x, end - row);
      line.first_row = first_row_ + (row / image_pixels * block_.rows + y) * block_.columns + x;
      product_.finisher_(call_, line);
    }
  }

  void prepare(int64_t index) {
    const GemmProblem& problem = product_.problem_;
    prepared_ = index;
    slice_ = &problem.slices[index % problem.slices.size()];
    block_ = product_.blocks_[index / problem.slices.size()];
    rows_ = product_.rows_for(block_);
    first_row_ = slice_->first_row + block_.first_pixel(problem.shape);
    offsets_ = weights_.offsets(slice_->matrix);
    const std::byte* input = call_.operands[kGemmInput] + slice_->first_input * problem.form.size;
    following_ = product_.patch_.following(input, block_);
    std::byte* flat = product_.shared_bytes_ > 0 ? shared_rows(block_) : scratch_ + product_.flat_at_;
    if (product_.shared_bytes_ == 0) gather(input, block_, flat);
    for (int64_t row = 0; product_.is_flat_ && row <= rows_; ++row)
      starts_[row] = flat + row * product_.flat_stride();
    for (int64_t row = 1; product_.slides_ && row <= rows_; ++row)
      starts_[row] = starts_[0] + row * product_.patch_.pixel_bytes();
    if (product_.ones_.empty()) return;
    for (const DepthBlock& depth_block : product_.depth_blocks_) {
      multiply_({.rows = starts_,
                 .row_count = rows_,
                 .segments = depth_block.segments.data(),
                 .segment_count = std::ssize(depth_block.segments),
                 .weights = reinterpret_cast<const std::byte*>(&product_.ones_[depth_block.first_step]),
                 .weight_step = kLaneBytes,  // Only the first lane's sums are used.
                 .vectors = 1,
                 .start = depth_block.first_step == 0 ? nullptr : row_sums_,
                 .start_stride = kernels_.lanes,
                 .sums = row_sums_,
                 .sums_stride = kernels_.lanes});
    }
  }

  std::byte* shared_rows(const PixelBlock& block) const {
    return call_.shared_scratch + block.first_pixel(product_.problem_.shape) * product_.flat_stride();
  }

  void gather(const std::byte* input, const PixelBlock& block, std::byte* flat) {
    product_.patch_.prepare(input, block, scratch_ + product_.patch_at_, starts_);
    if (!product_.is_flat_) return;
    const int64_t stride = product_.flat_stride();
    const int64_t length =
        (layout_.is_integer() ? layout_.segment_steps() : layout_.segment_length) * kLaneBytes;
    const int64_t used = layout_.steps() * kLaneBytes;
    for (int64_t row = 0; row < block.pixels() && used % kCacheLine != 0; ++row)
      std::memset(flat + row * stride + used / kCacheLine * kCacheLine, 0, kCacheLine);
    kernels_.flatten({starts_, block.pixels(), product_.segment_offsets_.data(), layout_.segments, length,
                      layout_.weight_scale},
                     flat, stride);
  }

  // One row uses each weight once, so widening a panel first would only add a pass.
  bool reads_halves() const { return rows_ == 1 && layout_.widens_floats() && is_half(layout_.stored); }

  void fetch_panels(const DepthBlock& depth_block) {
    const bool last = &depth_block == &product_.depth_blocks_.back();
    const DepthBlock& next = last ? product_.depth_blocks_.front() : (&depth_block)[1];
    const int64_t tile_steps = ceil_div(rows_, tile_rows_) * depth_block.steps;
    Panel* panel = panels_.data();
    for (int64_t c = 0; c < width_; c += layout_.panel_width, ++panel) {
      std::byte* scratch = scratch_ + product_.lanes_at_ + c * round_up(depth_block.steps, 8) * kLaneBytes;
      const PanelRange range{slice_->matrix, column_ + c, depth_block.first_step, depth_block.steps};
      *panel = {reads_halves() ? weights_.stored(range).data() : weights_.lanes(range, scratch),
                std::min(layout_.panel_width, width_ - c) / kernels_.lanes};
      const int64_t next_column = column_ + c + (last ? product_.strip_columns_ : 0);
      // After the last weights, it is the next block's input that is needed.
      const int64_t share = std::ssize(following_) / ceil_div(width_, layout_.panel_width);
      const auto upcoming = next_column < layout_.columns
                                ? weights_.stored({slice_->matrix, next_column, next.first_step, next.steps})
                                : following_.subspan((panel - panels_.data()) * share, share);
      panel->upcoming = upcoming.data();
      panel->upcoming_per_row = std::ssize(upcoming) / rows_;
      panel->upcoming_per_step = ceil_div(std::ssize(upcoming), tile_steps);
      // A register tile fetches one line a step, and the processor follows an unbroken run best.
      if (product_.matrix_unit_ == nullptr)
        panel->upcoming_per_step = std::min(panel->upcoming_per_step, kCacheLine);
    }
  }

  void multiply(const DepthBlock& depth_block, int64_t row, int64_t count, int32_t* sums,
                bool finishes) const {
    if (depth_block.steps == 0) return static_cast<void>(std::fill_n(sums, count * width_, 0));
    const int32_t* start = sums;
    if (depth_block.first_step == 0 && product_.ones_.empty()) {
      start = offsets_ == nullptr ? nullptr : offsets_ + column_;
    } else if (depth_block.first_step == 0) {
      kernels_.offset_rows(offsets_ + column_, weights_.zero_points(slice_->matrix) + column_,
                           row_sums_ + row * kernels_.lanes, count, width_, sums);
    }
    const Panel* panel = panels_.data();
    for (int64_t c = 0; c < width_; c += layout_.panel_width, ++panel) {
      PanelGemm work{.rows = starts_ + row,
                     .row_count = count,
                     .segments = depth_block.segments.data(),
                     .segment_count = std::ssize(depth_block.segments),
                     .weights = panel->lanes,
                     .weight_step = panel->vectors * kernels_.lanes * kLaneBytes,
                     .vectors = panel->vectors,
                     .start = start == nullptr ? nullptr : start + c,
                     .start_stride = start == sums ? width_ : 0,
                     .sums = sums + c,
                     .sums_stride = width_,
                     .prefetch = panel->upcoming + row * panel->upcoming_per_row,
                     .prefetch_step = panel->upcoming_per_step};
      if (reads_halves()) {
        work.weight_step /= 2;
        (layout_.stored == DType::F16 ? kernels_.multiply_float16 : kernels_.multiply_bfloat16)(work);
        continue;
      }
      if (finishes) {
        work.finishing = product_.finisher_.in_registers();
        work.first_column = slice_->first_column + column_ + c;
        work.sums_stride = product_.problem_.shape.output_channels;
        const int64_t first = (first_row_ + row) * work.sums_stride + work.first_column;
        work.sums = call_.output + first * (layout_.is_integer() ? 1 : kLaneBytes);
        if (const auto* residual = call_.operand<float>(kGemmResidual)) work.residual = residual + first;
      }
      (finishes ? kernels_.multiply_and_finish : multiply_)(work);
    }
  }

  const TiledGemm& product_;
  const PanelLayout& layout_;
  const GemmKernels& kernels_;
  void (*multiply_)(const PanelGemm&);
  int64_t tile_rows_;
  const Call& call_;
  const PanelSource& weights_;
  std::byte* scratch_;
  const std::byte** starts_;
  int32_t* row_sums_;

  int64_t prepared_ = -1;  // A thread's consecutive tasks often share their input.
  PixelBlock block_{};
  const Slice* slice_ = nullptr;
  const int32_t* offsets_ = nullptr;
  std::span<const std::byte> following_;
  int64_t rows_ = 0, first_row_ = 0, column_ = 0, width_ = 0;
  std::array<Panel, kMostPanels> panels_{};
};

TiledGemm::TiledGemm(GemmProblem problem, const Finisher& finisher, int threads)
    : problem_(std::move(problem)),
      finisher_(finisher),
      matrix_unit_(choose_matrix_unit()),
      slides_(choose_to_slide()),
      is_flat_(!slides_ && (matrix_unit_ != nullptr || problem_.layout.multiplies_halves())),
      strip_columns_(choose_strip_columns()),
      strips_(ceil_div(problem_.layout.columns, strip_columns_)),
      shared_bytes_(choose_shared_bytes(threads)),
      blocks_(choose_blocks(threads)),
      patch_(make_patch(blocks_)),
      segment_offsets_(patch_.segment_offsets()) {
  divide_steps();
  if (SparseGemm::suits(problem_)) sparse_.emplace(problem_, finisher, threads);
  if (problem_.has_weight_zero_points && problem_.layout.steps() > 0) make_ones();
  const int64_t rows = round_up(rows_for(blocks_.largest()) + 1, MatrixUnit::kSide);
  sums_at_ = scratch_.add(rows * kStripColumns * kLaneBytes);
  starts_at_ = scratch_.add(rows * sizeof(std::byte*));
  patch_at_ = scratch_.add(patch_.bytes() + (slides_ ? MatrixUnit::kSide * patch_.pixel_bytes() : 0));
  flat_at_ = scratch_.add(shared_bytes_ > 0 ? 0 : rows * flat_stride());
  row_sums_at_ = scratch_.add(rows * problem_.layout.kernels->lanes * kLaneBytes);
  const int64_t made_steps = problem_.reads_panels_in_place ? 0 : depth_blocks_.front().steps;
  lanes_at_ = scratch_.add(round_up(made_steps, 8) * kStripColumns * kLaneBytes);
}

// With most of a square empty, registers are faster.
const MatrixUnit* TiledGemm::choose_matrix_unit() const {
  const bool fills =
      problem_.shape.pixels() >= MatrixUnit::kSide / 2 && problem_.layout.steps() >= MatrixUnit::kSide / 2;
  return fills ? problem_.layout.kernels->matrix_unit : nullptr;
}

// Flat rows would hold each pixel once for each tap.
bool TiledGemm::choose_to_slide() const {
  constexpr double kMostWaste = 1.4;
  const ConvShape& shape = problem_.shape;
  const auto is_dense = [](const ConvShape::Axis& axis) {
    return axis.window.stride == 1 && axis.window.dilation == 1;
  };
  const auto waste = [](const ConvShape::Axis& axis) { return 1 + (axis.window.size - 1.0) / axis.output; };
  return matrix_unit_ != nullptr && is_dense(shape.down) && is_dense(shape.across) &&
         (shape.down.meets_padding() || shape.across.meets_padding()) &&
         shape.group_channels % (MatrixUnit::kSide * problem_.layout.kernels->lane_depth) == 0 &&
         waste(shape.across) * (shape.images > 1 ? waste(shape.down) : 1) <= kMostWaste;
}

// Few rows make few blocks, so the threads need more strips to finish together.
int64_t TiledGemm::choose_strip_columns() const {
  const bool is_narrow =
      problem_.layout.kernels->operands == DType::F32 && problem_.shape.pixels() <= kMostNarrowStripPixels;
  return is_narrow ? std::max(problem_.layout.panel_width, kCacheLine / kLaneBytes) : kStripColumns;
}

int64_t TiledGemm::flat_stride() const {
  const int64_t scale_lanes = problem_.layout.kernels->operands == DType::F16 ? 1 : 0;
  return is_flat_ ? spread_stride((problem_.layout.steps() + scale_lanes) * kLaneBytes) : 0;
}

// It pays where threads would each flatten the same block, for different strips.
int64_t TiledGemm::choose_shared_bytes(int threads) const {
  const int64_t pixels = problem_.shape.pixels();
  const int64_t bytes = (pixels + MatrixUnit::kSide) * flat_stride();
  const bool pays = is_flat_ && problem_.layout.multiplies_halves() && problem_.slices.size() == 1 &&
                    threads > 1 && strips_ > 1 && pixels >= kFewestPixels &&
                    pixels <= threads * kMostPixels / 2;
  return pays && bytes <= kMostSharedBytes ? bytes : 0;
}

Patch TiledGemm::make_patch(const PixelBlocks& blocks) const {
  InputForm form = problem_.form;
  if (slides_) form.kernels = problem_.layout.kernels;  // Floats are rounded as they are staged.
  return {problem_.shape, form, problem_.joins_taps(), blocks.largest()};
}

PixelBlocks TiledGemm::choose_blocks(int threads) const {
  const auto input_bytes = [&](const PixelBlocks& blocks) {
    return make_patch(blocks).bytes() + blocks.largest().pixels() * flat_stride();
  };
  // With one depth block, no sums wait in the cache for the next.
  const bool is_shallow = !is_flat_ && !slides_ && problem_.layout.steps() <= kDepthBlockSteps;
  int64_t most = is_shallow ? 2 * kMostPixels : kMostPixels;
  const int64_t room =
      matrix_unit_ != nullptr && problem_.layout.multiplies_halves() ? kMostBfloatTileBytes : kMostPatchBytes;
  while (most > kFewestPixels && input_bytes({problem_.shape, most}) > room) most = most * 3 / 4;
  return balanced_blocks(problem_.shape, {.most_pixels = most,
                                          .fewest_pixels = kFewestPixels,
                                          .overhead = matrix_unit_ != nullptr ? 16 : 8,
                                          .tasks_each = std::ssize(problem_.slices) * strips_,
                                          .threads = threads});
}

// Depth blocks start where a matrix unit's squares and the lanes of packed 4-bit weights do.
void TiledGemm::divide_steps() {
  // One row reads each weight once, and does so fastest in one stream.
  const bool streams = problem_.reads_panels_in_place && problem_.shape.pixels() == 1;
  const int64_t most_steps = streams ? problem_.layout.steps() : kDepthBlockSteps;
  const int64_t limit = round_up(even_part(problem_.layout.steps(), most_steps), MatrixUnit::kSide);
  const int64_t length = is_flat_ ? problem_.layout.steps() : problem_.layout.segment_steps();
  depth_blocks_.emplace_back();
  for (const int64_t offset : is_flat_ ? std::vector<int64_t>{0} : segment_offsets_) {
    for (int64_t done = 0; done < length;) {
      if (depth_blocks_.back().steps == limit) depth_blocks_.push_back({std::ssize(depth_blocks_) * limit});
      DepthBlock& depth_block = depth_blocks_.back();
      const int64_t steps = std::min(length - done, limit - depth_block.steps);
      depth_block.segments.push_back({offset + done * kLaneBytes, steps});
      depth_block.steps += steps;
      done += steps;
    }
  }
}

// Leaves out the block's first and last rows if the depth block's taps meet only zeros there, as much of a
// dilated window does. The first depth block starts every sum.
std::pair<int64_t, int64_t> TiledGemm::pixels_to_multiply(const DepthBlock& depth_block,
                                                          const PixelBlock& block) const {
  const ConvShape::Axis& down = problem_.shape.down;
  if (depth_block.first_step == 0 || !problem_.may_skip_padding || !down.meets_padding() ||
      block.images > 1 || problem_.form.zero_point != 0 || is_flat_ || slides_)
    return {0, rows_for(block)};
  const int64_t tap_steps = problem_.layout.steps() / down.window.size;
  // How many of the block's rows read above `input_row` with the tap that `step` belongs to.
  const auto rows_above = [&](int64_t input_row, int64_t step) {
    const int64_t distance = input_row + down.window.pad_before - step / tap_steps * down.window.dilation;
    return std::clamp<int64_t>(ceil_div(std::max<int64_t>(distance, 0), down.window.stride) - block.row, 0,
                               block.rows);
  };
  return {rows_above(0, depth_block.first_step + depth_block.steps - 1) * block.columns,
          rows_above(down.input, depth_block.first_step) * block.columns};
}

void TiledGemm::make_ones() {
  const PanelLayout& layout = problem_.layout;
  const int64_t depth = layout.kernels->lane_depth;
  ones_.resize(layout.steps() + MatrixUnit::kSide + layout.kernels->lanes);
  for (int64_t segment = 0; segment < layout.segments; ++segment) {
    for (int64_t i = 0; i < layout.segment_length; ++i)
      ones_[segment * layout.segment_steps() + i / depth] |= 1 << (i % depth * 32 / depth);
  }
}

void TiledGemm::run_alone(const Call& call, const PanelSource& weights, std::byte* scratch) const {
  if (skips_zeros(call)) return sparse_->run_alone(call, weights, scratch);
  Worker worker(*this, call, weights, scratch);
  for (int64_t task = 0; task < task_count(); ++task) worker.run(task);
}

void TiledGemm::run(const Call& call, const PanelSource& weights) const {
  if (skips_zeros(call)) return sparse_->run(call, weights);
  if (shared_bytes_ > 0) {
    const PixelBlocks parts(problem_.shape, std::min<int64_t>(blocks_.largest().pixels(), 8));
    call.pool.run(parts.count(), [&](Tasks& tasks) {
      Worker worker(*this, call, weights, call.scratch_for(tasks));
      while (const auto task = tasks.next()) worker.share(parts[*task]);
    });
  }
  call.pool.run(task_count(), [&](Tasks& tasks) {
    Worker worker(*this, call, weights, call.scratch_for(tasks));
    if (matrix_unit_ != nullptr) matrix_unit_->claim();
    while (const auto task = tasks.next()) worker.run(*task);
    if (matrix_unit_ != nullptr) matrix_unit_->release();
  });
}

}  // namespace nybble::cpu
