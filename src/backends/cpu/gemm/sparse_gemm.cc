#include "backends/cpu/gemm/sparse_gemm.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/cpu_info.h"
#include "ir/channel_norm.h"
#include "kernels/cpu/gemm/sparse_kernels.h"

namespace nybble::cpu {
namespace {

// Each strip reads all of a block's input, which should therefore stay in the second-level cache. But each
// block reads all of the weights, so it does not get much shorter than a strip is wide.
PixelBlocks sparse_blocks(const GemmProblem& problem, int64_t strips, int threads) {
  constexpr int64_t kMostPixels = 256, kFewestPixels = 24, kInputBytes = 512 << 10, kMostPatchBytes = 1 << 20;
  const auto patch_bytes = [&](int64_t pixels) {
    return Patch(problem.shape, problem.form, problem.joins_taps(),
                 PixelBlocks(problem.shape, pixels).largest())
        .bytes();
  };
  int64_t most =
      std::clamp(kInputBytes / (problem.shape.channels * kLaneBytes), kMostPixels / 2, kMostPixels);
  while (most > kFewestPixels && patch_bytes(most) > kMostPatchBytes) most = most * 7 / 8;
  return balanced_blocks(problem.shape, {.most_pixels = most,
                                         .fewest_pixels = kFewestPixels,
                                         .overhead = 16,
                                         .tasks_each = strips,
                                         .threads = threads});
}

// Of a product that ends the node.
const Epilogue* last_epilogue(const Node& node) {
  const auto* chain = node.as<ConvChain>();
  if (chain == nullptr) return epilogue_of(node.op);
  if (chain->has(ConvChain::kProject)) return &chain->links[ConvChain::kProject].epilogue;
  return &chain->links[chain->pools ? ConvChain::kExpand : ConvChain::kDepthwise].epilogue;
}

}  // namespace

bool is_relu(const Epilogue& epilogue) {
  return epilogue.activation == Activation::Clamp && epilogue.clamp_low == 0;
}

bool may_be_sparse(const Graph& graph, NodeId id) {
  while (graph[id].as<Reshape>() || graph[id].as<Copy>() || graph[id].as<Concat>() || graph[id].as<Pool>())
    id = graph[id].operands.back();
  const Node& node = graph[id];
  if (const auto* elementwise = node.as<Elementwise>())
    return std::ranges::count(elementwise->expression, Opcode::Max, &Instruction::opcode) > 0;
  if (const ChannelNorm* norm = channel_norm_of(node.op)) return norm->activation == Activation::Clamp;
  const Epilogue* epilogue = last_epilogue(node);
  return epilogue != nullptr && is_relu(*epilogue);
}

bool can_skip_zeros(const PanelLayout& layout) {
  constexpr int64_t kLeastColumns = 64;
  return layout.kernels->sparse != nullptr && layout.stored == DType::F32 &&
         layout.columns % layout.kernels->lanes == 0 && layout.columns >= kLeastColumns;
}

class SparseGemm::Worker {
 public:
  Worker(const SparseGemm& product, const Call& call, const PanelSource& weights, std::byte* scratch)
      : product_(product),
        layout_(product.problem_.layout),
        call_(call),
        weights_(weights),
        scratch_(scratch),
        starts_(reinterpret_cast<const std::byte**>(scratch + product.starts_at_)),
        masks_(reinterpret_cast<StepMask*>(scratch + product.masks_at_)) {}

  void run(int64_t task) {
    if (const int64_t block = task / product_.strips_; block != prepared_) prepare(block);
    const int64_t strip = task % product_.strips_, stride = product_.mask_stride();
    const int64_t column = product_.first_column(strip), end = product_.first_column(strip + 1);
    const auto strip_at = [&](int64_t start) { return weights_.stored({0, start, 0, 0}).data(); };
    SparseProduct work{.rows = starts_,
                       .row_count = rows_,
                       .masks = masks_,
                       .weights = {strip_at(column), 0},
                       .vectors = (end - column) / layout_.kernels->lanes,
                       .panel_bytes = layout_.steps() * layout_.panel_width * kLaneBytes,
                       .sums = reinterpret_cast<float*>(scratch_ + product_.sums_at_)};
    const int64_t first = first_row_ * layout_.columns + column;
    for (const Segment& segment : product_.segments_) {
      work.offset = segment.offset;
      if (&segment != &product_.segments_.back()) {
        work.upcoming = {work.weights.strip, work.weights.first_step + segment.steps};
        work.upcoming_steps = work.masks[stride + rows_];
      } else {
        work.upcoming = {strip_at(end % layout_.columns), 0};
        work.upcoming_steps = masks_[rows_];
        work.finishing = product_.finisher_.in_registers();
        work.first_column = column;
        if (const auto* residual = call_.operand<float>(kGemmResidual)) work.residual = residual + first;
        work.output = reinterpret_cast<float*>(call_.output) + first;
        work.output_stride = layout_.columns;
      }
      layout_.kernels->sparse->multiply(work);
      work.weights = work.upcoming;
      work.masks += stride;
    }
    product_.finisher_.activate(call_.output + first * kLaneBytes, rows_, end - column, layout_.columns);
  }

 private:
  void prepare(int64_t index) {
    prepared_ = index;
    const PixelBlock block = product_.blocks_[index];
    rows_ = block.pixels();
    first_row_ = block.first_pixel(product_.problem_.shape);
    product_.patch_.prepare(call_.operands[kGemmInput], block, scratch_ + product_.patch_at_, starts_);
    std::fill_n(starts_ + rows_, SparseKernels::kRowsAhead, starts_[0]);
    const int64_t segments = std::ssize(product_.segments_), stride = product_.mask_stride();
    for (int64_t row = 0; row < rows_; ++row)
      layout_.kernels->sparse->mark(starts_[row], product_.segments_.data(), segments, masks_ + row, stride);
    for (StepMask* masks = masks_; masks != masks_ + segments * stride; masks += stride)
      masks[rows_] = std::reduce(masks, masks + rows_, StepMask{0}, std::bit_or());
  }

  const SparseGemm& product_;
  const PanelLayout& layout_;
  const Call& call_;
  const PanelSource& weights_;
  std::byte* scratch_;
  const std::byte** starts_;
  StepMask* masks_;

  int64_t prepared_ = -1;  // A thread's consecutive tasks often share their input.
  int64_t rows_ = 0, first_row_ = 0;
};

bool SparseGemm::suits(const GemmProblem& problem) {
  constexpr int64_t kLeastChannels = 32, kLeastProducts = 1 << 19;
  const ConvShape& shape = problem.shape;
  return problem.may_skip_zeros && shape.channels >= kLeastChannels &&
         shape.down.input * shape.across.input > 0 &&
         shape.pixels() * problem.layout.steps() * problem.layout.columns >= kLeastProducts;
}

SparseGemm::SparseGemm(GemmProblem problem, const Finisher& finisher, int threads)
    : problem_(std::move(problem)),
      finisher_(finisher),
      strips_(ceil_div(panels(), problem_.layout.kernels->sparse->most_panels)),
      blocks_(sparse_blocks(problem_, strips_, threads)),
      patch_(problem_.shape, problem_.form, problem_.joins_taps(), blocks_.largest()) {
  const int64_t length = problem_.layout.segment_length, most = SparseKernels::kMostSteps;
  for (const int64_t offset : patch_.segment_offsets()) {
    for (int64_t done = 0; done < length; done += most)
      segments_.push_back({offset + done * kLaneBytes, std::min(most, length - done)});
  }
  const int64_t rows = blocks_.largest().pixels();
  sums_at_ = scratch_.add(rows * ceil_div(panels(), strips_) * problem_.layout.panel_width * kLaneBytes);
  starts_at_ = scratch_.add((rows + SparseKernels::kRowsAhead) * sizeof(std::byte*));
  masks_at_ = scratch_.add(segments_.size() * mask_stride() * sizeof(StepMask));
  patch_at_ = scratch_.add(patch_.bytes());
}

double SparseGemm::sampled_density(const Call& call) const {
  constexpr int64_t kRuns = 32, kRunLength = 16;
  const ConvShape& shape = problem_.shape;
  const int64_t places = shape.images * shape.down.input * shape.across.input * shape.channels / kRunLength;
  std::array<Segment, kRuns> runs;
  // The golden ratio keeps them from meeting the same channels.
  for (uint32_t i = 0; i < kRuns; ++i)
    runs[i] = {static_cast<int64_t>(i * 0x9E3779B9U * 0x1p-32 * places) * kRunLength * kLaneBytes,
               kRunLength};
  std::array<StepMask, kRuns> masks;
  problem_.layout.kernels->sparse->mark(call.operands[kGemmInput], runs.data(), kRuns, masks.data(), 1);
  return std::transform_reduce(masks.begin(), masks.end(), 0.0, std::plus(), std::popcount<StepMask>) /
         (kRuns * kRunLength);
}

// Either arithmetic or the reading of weights bounds it. The unit is one row of the dense product.
double SparseGemm::expected_time(const Call& call) const {
  const double product_cost = cpu_features().is_intel ? 1.5 : 1.1;  // Of Sapphire Rapids, and of Zen 5.
  constexpr double kWaitingCost = 1.4;  // With under six vectors of sums, each addition waits for the last.
  constexpr double kReadingRows = 12, kScatteredCost = 1.35;
  const GemmKernels& kernels = *problem_.layout.kernels;
  const double density = sampled_density(call), rows = blocks_.largest().pixels();
  const bool waits = problem_.layout.columns < 6 * kernels.lanes * strips_;
  const double arithmetic =
      rows * (kernels.sparse->fixed_cost + product_cost * density) * (waits ? kWaitingCost : 1);
  const double reading = kReadingRows * kScatteredCost * (1 - std::pow(1 - density, rows));
  return std::max(arithmetic, reading) / std::max(rows, kReadingRows);
}

void SparseGemm::run_alone(const Call& call, const PanelSource& weights, std::byte* scratch) const {
  Worker worker(*this, call, weights, scratch);
  for (int64_t task = 0; task < blocks_.count() * strips_; ++task) worker.run(task);
}

void SparseGemm::run(const Call& call, const PanelSource& weights) const {
  call.pool.run(blocks_.count() * strips_, [&](Tasks& tasks) {
    Worker worker(*this, call, weights, call.scratch_for(tasks));
    while (const auto task = tasks.next()) worker.run(*task);
  });
}

}  // namespace nybble::cpu
