#include "backends/cpu/conv/winograd.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr int64_t kTile = 4;
constexpr int64_t kWindow = 6;
constexpr int64_t kPlanes = kWindow * kWindow;
constexpr int64_t kTaps = 9;

constexpr int64_t kWeightCost = 150;  // Of transforming a vector of weights, in multiplications.
constexpr int64_t kMostTiles = 64;
constexpr int64_t kFewestTiles = 16;       // Fewer would not repay transforming the weights.
constexpr int64_t kFewestSharedTiles = 8;  // Unless threads would be idle.
constexpr int64_t kInputKilobytes = 600;
constexpr int64_t kBlockLanes = 2048;  // Of transformed weights in one plane.

constexpr float kWidestRatio = 64;         // Of a window's peak to that of any of its fields.
constexpr float kLargestInput = 0x1p80F;   // The transforms stay far from overflowing.
constexpr float kLargestWeight = 0x1p10F;  // Likewise, and a huge tap cannot drown the others.

// The convolution whose output pixels are the tiles.
ConvShape tile_shape(ConvShape shape) {
  for (ConvShape::Axis* axis : {&shape.down, &shape.across}) {
    axis->output = ceil_div(axis->output, kTile);
    axis->window.size = kWindow;
    axis->window.stride = kTile;
  }
  return shape;
}

// A panel, or a part of one if a small image would leave threads idle.
int64_t choose_strip_width(const GemmProblem& problem, int threads) {
  const int64_t most_blocks =
      PixelBlocks(tile_shape(problem.shape), kFewestSharedTiles).count() * std::ssize(problem.slices);
  int64_t width = problem.layout.panel_width;
  while (width > problem.layout.kernels->lanes &&
         most_blocks * ceil_div(problem.layout.columns, width / 2) <= threads)
    width /= 2;
  return width;
}

class WinogradRun {
 public:
  WinogradRun(const GemmProblem& problem, const PackedPanels& weights, const Finisher& finisher, int threads)
      : problem_(problem),
        kernels_(*problem.layout.kernels),
        weights_(weights),
        finisher_(finisher),
        growth_(kernels_.winograd->growth),
        steps_(problem.layout.steps() / kTaps * growth_),
        block_steps_(round_up(even_part(steps_, kBlockLanes / problem.layout.panel_width), growth_)),
        strip_width_(choose_strip_width(problem, threads)),
        strips_(ceil_div(problem.layout.columns, strip_width_)),
        blocks_(choose_blocks(threads)),
        patch_(tile_shape(problem.shape), problem.form, true, blocks_.largest()),
        patch_row_bytes_(patch_.segment_offsets()[1]),
        lone_patch_(tile_shape(problem.shape), problem.form, true, {0, 1, 0, 1, 0, 1}),
        lone_row_bytes_(lone_patch_.segment_offsets()[1]) {
    const int64_t tiles = blocks_.largest().pixels();
    input_stride_ = spread_stride(tiles * steps_ * kLaneBytes);
    weights_stride_ = spread_stride(block_steps_ * strip_width_ * kLaneBytes);
    sums_stride_ = spread_stride(tiles * strip_width_ * kLaneBytes);
    starts_at_ = scratch_.add(tiles * sizeof(std::byte*));
    direct_at_ = scratch_.add(tiles * sizeof(bool));
    lone_patch_at_ = scratch_.add(lone_patch_.bytes());
    input_at_ = scratch_.add(kPlanes * input_stride_);
    pixels_at_ = scratch_.add(blocks_.largest().columns * kTile * kTile * strip_width_ * kLaneBytes);
    panel_at_ =
        scratch_.add(weights.widens_floats() ? kTaps * steps_ * problem.layout.panel_width * kLaneBytes : 0);
    // The patch is done with before weights and sums are written, and lies under them.
    weights_at_ = scratch_.add(std::max(kPlanes * (weights_stride_ + sums_stride_), patch_.bytes()));
    sums_at_ = weights_at_ + kPlanes * weights_stride_;
  }

  int64_t scratch_bytes() const { return scratch_.size(); }

  // In vector multiplications for each step and vector of columns, with transforms at their rough cost.
  double time_over_direct() const {
    constexpr double kTrafficCost = 1 / 0.85;
    const ConvShape tiles = tile_shape(problem_.shape);
    const double per_tile = kPlanes + 200.0 / problem_.layout.columns + 250.0 / steps_;
    const double cost = per_tile * tiles.pixels() + kWeightCost * blocks_.count();
    return kTrafficCost * cost * growth_ / (kTaps * problem_.shape.pixels());
  }

  void operator()(const Call& call) const {
    const int64_t slices = std::ssize(problem_.slices);
    call.pool.run(blocks_.count() * slices * strips_, [&](Tasks& tasks) {
      std::byte* scratch = call.scratch_for(tasks);
      int64_t prepared = -1;
      while (const auto task = tasks.next()) {
        const int64_t index = *task / strips_;
        const Slice& slice = problem_.slices[index % slices];
        const PixelBlock block = blocks_[index / slices];
        const int64_t column = *task % strips_ * strip_width_;
        if (std::exchange(prepared, index) != index) transform_input(call, slice, block, scratch);
        if (weights_.widens_floats())
          weights_.lanes({slice.matrix, panel_of(column), 0, kTaps * steps_}, scratch + panel_at_);
        for (int64_t step = 0; step < steps_; step += block_steps_)
          multiply(slice, block.pixels(), column, step, scratch);
        finish(call, slice, block, column, scratch);
      }
    });
  }

 private:
  PixelBlocks choose_blocks(int threads) const {
    const ConvShape tiles = tile_shape(problem_.shape);
    const int64_t fitting = (kInputKilobytes << 10) / (kPlanes * steps_ * kLaneBytes);
    const int64_t most = std::clamp(fitting, kFewestTiles, kMostTiles);
    return balanced_blocks(tiles, {.most_pixels = most,
                                   .fewest_pixels = kFewestSharedTiles,
                                   .overhead = kWeightCost / kPlanes,
                                   .tasks_each = std::ssize(problem_.slices) * strips_,
                                   .threads = threads});
  }

  void transform_input(const Call& call, const Slice& slice, const PixelBlock& block,
                       std::byte* scratch) const {
    auto* starts = reinterpret_cast<const std::byte**>(scratch + starts_at_);
    patch_.prepare(call.operands[kGemmInput] + slice.first_input * problem_.form.size, block,
                   scratch + weights_at_, starts);
    auto* is_direct = reinterpret_cast<bool*>(scratch + direct_at_);
    std::fill_n(is_direct, block.pixels(), false);
    if (kernels_.winograd->peak != nullptr) find_direct_tiles(block, starts, is_direct);
    for (int64_t tile = 0; tile < block.pixels(); ++tile) {
      std::byte* output = scratch + input_at_ + tile * steps_ * kLaneBytes;
      kernels_.winograd->input(std::exchange(starts[tile], output), patch_row_bytes_, steps_ * kLaneBytes,
                               problem_.form.zero_point, {output, input_stride_});
    }
  }

  // Of `rows` by `columns` pixels of the patch.
  float peak_of(const std::byte* first, int64_t rows, int64_t columns) const {
    return kernels_.winograd->peak({first, rows, patch_row_bytes_ / kLaneBytes, columns * steps_});
  }

  // Nearly every tile passes a quick test: each field holds one of the four pixels at the window's centre,
  // and those are not far below the peak of the whole block.
  void find_direct_tiles(const PixelBlock& block, const std::byte* const* starts, bool* is_direct) const {
    const int64_t pixel_bytes = steps_ * kLaneBytes;
    for (int64_t image = 0; image < block.images; ++image) {
      const float peak = peak_of(*starts, block.rows * kTile + 2, block.columns * kTile + 2);
      for (int64_t y = block.row; y < block.row + block.rows; ++y) {
        for (int64_t x = block.column; x < block.column + block.columns; ++x, ++starts) {
          const int64_t rows = std::min(kTile, problem_.shape.down.output - y * kTile);
          const int64_t columns = std::min(kTile, problem_.shape.across.output - x * kTile);
          const std::byte* centre = *starts + std::min<int64_t>(rows, 2) * patch_row_bytes_ +
                                    std::min<int64_t>(columns, 2) * pixel_bytes;
          const int64_t down = rows == kTile ? patch_row_bytes_ : 0,
                        across = columns == kTile ? pixel_bytes : 0;
          const bool passes =
              peak <= kLargestInput &&
              kernels_.winograd->all_reach({centre, centre + across, centre + down, centre + down + across},
                                           steps_, peak / kWidestRatio);
          *is_direct++ = !passes && !has_even_fields(*starts, rows, columns);
        }
      }
    }
  }

  // For a tile with `rows` by `columns` outputs inside the image.
  bool has_even_fields(const std::byte* window, int64_t rows, int64_t columns) const {
    std::array<float, kPlanes> pixels{};
    for (int64_t i = 0; i < kPlanes; ++i)
      pixels[i] = peak_of(window + i / kWindow * patch_row_bytes_ + i % kWindow * steps_ * kLaneBytes, 1, 1);
    const float peak = std::ranges::max(pixels);
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; ++x) {
        float field = 0;
        for (int64_t tap = 0; tap < kTaps; ++tap)
          field = std::max(field, pixels[(y + tap / 3) * kWindow + x + tap % 3]);
        if (field * kWidestRatio < peak) return false;
      }
    }
    return peak <= kLargestInput;
  }

  // The sums of one tile and strip, as the direct kernel gives them, in rows that are `row_bytes` apart.
  void convolve_directly(const Call& call, const Slice& slice, const PixelBlock& tile, int64_t column,
                         std::byte* pixels, int64_t row_bytes, std::byte* scratch) const {
    const std::byte* window = nullptr;
    lone_patch_.prepare(call.operands[kGemmInput] + slice.first_input * problem_.form.size, tile,
                        scratch + lone_patch_at_, &window);
    const int64_t width = strip_at(column);
    const WinogradWeights weights = weights_at(slice, column, 0, scratch);
    const std::array<Segment, 3> taps = {
        {{0, 3 * steps_}, {lone_row_bytes_, 3 * steps_}, {2 * lone_row_bytes_, 3 * steps_}}};
    for (int64_t y = 0; y < kTile; ++y) {
      std::array<const std::byte*, kTile> fields{};
      for (int64_t x = 0; x < kTile; ++x) fields[x] = window + y * lone_row_bytes_ + x * steps_ * kLaneBytes;
      kernels_.multiply({.rows = fields.data(),
                         .row_count = kTile,
                         .segments = taps.data(),
                         .segment_count = std::ssize(taps),
                         .weights = weights.first,
                         .weight_step = weights.step_bytes,
                         .vectors = width / kernels_.lanes,
                         .sums = pixels + y * row_bytes,
                         .sums_stride = width});
    }
  }

  int64_t panel_of(int64_t column) const { return column - column % problem_.layout.panel_width; }
  int64_t strip_at(int64_t column) const {
    return std::min(strip_width_, problem_.layout.padded_columns() - column);
  }

  WinogradWeights weights_at(const Slice& slice, int64_t column, int64_t step,
                             const std::byte* scratch) const {
    const int64_t panel = panel_of(column), panel_width = problem_.layout.width_at(panel);
    const int64_t wide_bytes = panel_width * kLaneBytes;
    const std::span<const std::byte> first =
        weights_.widens_floats() ? std::span(scratch + panel_at_ + step * wide_bytes, wide_bytes)
                                 : weights_.stored({slice.matrix, panel, step / growth_, 1});
    return {first.data() + (column - panel) * std::ssize(first) / panel_width,
            steps_ / growth_ * std::ssize(first), std::ssize(first), std::min(block_steps_, steps_ - step),
            strip_at(column) / kernels_.lanes};
  }

  void multiply(const Slice& slice, int64_t tiles, int64_t column, int64_t step, std::byte* scratch) const {
    const WinogradWeights weights = weights_at(slice, column, step, scratch);
    kernels_.winograd->weights(weights, {scratch + weights_at_, weights_stride_});
    const bool last = step + block_steps_ >= steps_;
    const bool strips_left = column + strip_width_ < problem_.layout.columns;
    const WinogradWeights next = !last         ? weights_at(slice, column, step + block_steps_, scratch)
                                 : strips_left ? weights_at(slice, column + strip_width_, 0, scratch)
                                               : weights;
    const int64_t width = strip_at(column);
    const int64_t next_bytes = next.steps / growth_ * next.step_bytes;  // Of one tap.
    const int64_t planes_per_tap = kPlanes / kTaps;
    const int64_t prefetch_step =
        ceil_div(next_bytes, planes_per_tap * weights.steps * ceil_div(tiles, kernels_.tile_rows));
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      const Segment segment{plane * input_stride_ + step * kLaneBytes, weights.steps};
      std::byte* sums = scratch + sums_at_ + plane * sums_stride_;
      kernels_.winograd->multiply({.rows = reinterpret_cast<const std::byte**>(scratch + starts_at_),
                                   .row_count = tiles,
                                   .segments = &segment,
                                   .segment_count = 1,
                                   .weights = scratch + weights_at_ + plane * weights_stride_,
                                   .weight_step = width * kLaneBytes,
                                   .vectors = weights.vectors,
                                   .start = step == 0 ? nullptr : sums,
                                   .start_stride = width,
                                   .sums = sums,
                                   .sums_stride = width,
                                   .prefetch = next.first + plane / planes_per_tap * next.tap_bytes +
                                               plane % planes_per_tap * next_bytes / planes_per_tap,
                                   .prefetch_step = prefetch_step});
    }
  }

  void finish(const Call& call, const Slice& slice, const PixelBlock& block, int64_t column,
              std::byte* scratch) const {
    const ConvShape& shape = problem_.shape;
    const int64_t width = strip_at(column);
    const int64_t pixel_bytes = width * kLaneBytes;
    const int64_t row_bytes = block.columns * kTile * pixel_bytes;
    const int64_t left = block.column * kTile;
    std::byte* sums = scratch + sums_at_;
    std::byte* pixels = scratch + pixels_at_;
    const auto* is_direct = reinterpret_cast<const bool*>(scratch + direct_at_);
    for (int64_t band = 0; band < block.images * block.rows; ++band) {
      const int64_t image = block.image + band / block.rows;
      for (int64_t x = 0; x < block.columns; ++x, sums += pixel_bytes) {
        std::byte* tile = pixels + x * kTile * pixel_bytes;
        if (*is_direct++) {
          convolve_directly(call, slice, {image, 1, block.row + band % block.rows, 1, block.column + x, 1},
                            column, tile, row_bytes, scratch);
        } else {
          kernels_.winograd->output({sums, sums_stride_}, pixel_bytes, row_bytes, tile);
        }
      }
      const int64_t top = (block.row + band % block.rows) * kTile;
      for (int64_t y = 0; y < std::min(kTile, shape.down.output - top); ++y) {
        finisher_(call,
                  {pixels + y * row_bytes, width, std::min(block.columns * kTile, shape.across.output - left),
                   std::min(width, problem_.layout.columns - column),
                   (image * shape.down.output + top + y) * shape.across.output + left,
                   slice.first_column + column, shape.output_channels});
      }
    }
  }

  GemmProblem problem_;
  const GemmKernels& kernels_;
  PackedPanels weights_;
  Finisher finisher_;
  int64_t growth_;
  int64_t steps_, block_steps_;  // Of one tap, once transformed.
  int64_t strip_width_, strips_;
  PixelBlocks blocks_;
  Patch patch_;
  int64_t patch_row_bytes_;
  Patch lone_patch_;  // Of one tile.
  int64_t lone_row_bytes_;
  int64_t input_stride_, weights_stride_, sums_stride_;
  ScratchLayout scratch_;
  int64_t starts_at_, direct_at_, lone_patch_at_, input_at_, pixels_at_, panel_at_, weights_at_, sums_at_;
};

}  // namespace

bool suits_winograd(const Conv& op, const Tensor& weights, float peak, const RawWeights& raw,
                    const InputForm& form) {
  const GemmKernels& kernels = *form.kernels;
  const int64_t channels = weights.shape()[3];
  if (kernels.winograd == nullptr || op.has_planar_input || channels == 0 ||
      channels % (kernels.lanes * kernels.lane_depth / kernels.winograd->growth) != 0)
    return false;
  for (const WindowAxis& window : op.window) {
    if (window.size != 3 || window.stride != 1 || window.dilation != 1) return false;
  }
  if (kernels.lane_depth == 1) return peak <= kLargestWeight;
  if (raw.has_zero_points()) return false;
  const int64_t depth = channels * kTaps;
  const uint8_t flip = ByteFlip(raw.dtype, true).mask;
  const int64_t reach =
      std::max(form.zero_point, 255 - form.zero_point);  // Of the input, on its longer side.
  for (int64_t first = 0; first < weights.size(); first += depth) {
    int64_t sum = 0, sizes = 0;
    for (const uint8_t stored : std::span(weights.data<uint8_t>() + first, depth)) {
      sum += static_cast<int8_t>(stored ^ flip);
      sizes += std::abs(static_cast<int8_t>(stored ^ flip));
    }
    const int64_t heavier_sign = (sizes + std::abs(sum)) / 2;
    if (heavier_sign * reach + (sizes - heavier_sign) * (255 - reach) >= WinogradKernels::kIntegerLimit)
      return false;
  }
  return true;
}

std::optional<WinogradKernel> bind_winograd(const GemmProblem& problem, const PackedPanels& weights,
                                            const Finisher& finisher, int threads) {
  const WinogradRun run(problem, weights, finisher, threads);
  if (run.time_over_direct() >= 1) return {};
  return WinogradKernel{
      {problem.layout.is_integer() ? "winograd_int8" : "winograd_f32", run, run.scratch_bytes()},
      run.time_over_direct()};
}

}  // namespace nybble::cpu
