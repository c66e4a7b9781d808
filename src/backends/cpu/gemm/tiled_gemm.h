// Blocking and threading for every convolution and matrix product whose weights come in panels.
//
// A *row* is an output pixel, or a row of a matrix, and a *column* is an output channel. The *depth* runs
// over taps and input channels, in *steps* of one 4-byte lane. A row's input lies in a few *segments*, each
// contiguous, so that a convolution reads its image in place or from a padded *patch* of it.
//
// From the outside in:
//   - a *slice* is one group of a convolution, or one matrix of a batch;
//   - a *block* is some rows whose input stays in the second-level cache;
//   - a *strip* is 64 columns, or one panel of floats if the rows are few. A thread's *task* is one strip of
//   one block;
//   - a *depth block* is some steps, whose weights stay in the first-level cache while all the rows pass;
//   - a *panel* is the few vectors of columns that are packed side by side;
//   - a *register tile* is some rows by one panel, whose sums the kernel holds in registers.
// The last depth block applies the epilogue in the registers if it can, and else to each *chunk* of rows
// while its sums are still warm. An input with many zeros goes to SparseGemm instead.
#pragma once

#include "backends/cpu/gemm/sparse_gemm.h"

namespace nybble::cpu {

// A task's columns. Even as bytes, their outputs fill a cache line.
constexpr int64_t kStripColumns = 64;

class TiledGemm {
 public:
  TiledGemm(GemmProblem problem, const Finisher& finisher, int threads);

  int64_t scratch_bytes() const { return std::max(scratch_.size(), sparse_ ? sparse_->scratch_bytes() : 0); }
  int64_t shared_bytes() const { return shared_bytes_; }            // Only for 16-bit floats.
  bool reads_weights_once() const { return blocks_.count() == 1; }  // For each slice.
  void run(const Call& call, const PanelSource& weights) const;
  // From within another job's task.
  void run_alone(const Call& call, const PanelSource& weights, std::byte* scratch) const;

 private:
  // Steps whose weights stay in cache while all of a block's rows pass.
  struct DepthBlock {
    int64_t first_step = 0;
    int64_t steps = 0;
    std::vector<Segment> segments;
  };
  class Worker;

  int64_t task_count() const { return blocks_.count() * std::ssize(problem_.slices) * strips_; }
  bool skips_zeros(const Call& call) const { return sparse_ && sparse_->expected_time(call) < 1; }
  const MatrixUnit* choose_matrix_unit() const;
  bool choose_to_slide() const;
  int64_t choose_strip_columns() const;
  int64_t rows_for(const PixelBlock& block) const {
    return slides_ ? patch_.pixels_across(block) : block.pixels();
  }
  int64_t flat_stride() const;
  int64_t choose_shared_bytes(int threads) const;
  Patch make_patch(const PixelBlocks& blocks) const;
  PixelBlocks choose_blocks(int threads) const;
  void divide_steps();
  std::pair<int64_t, int64_t> pixels_to_multiply(const DepthBlock& depth_block,
                                                 const PixelBlock& block) const;
  void make_ones();

  GemmProblem problem_;
  Finisher finisher_;
  const MatrixUnit* matrix_unit_;  // If in use.
  // Whether the unit takes every pixel of the patch as a row. Its margins then give sums that are dropped.
  bool slides_;
  bool is_flat_;  // Whether a block's input is first laid out with a row for each pixel.
  int64_t strip_columns_, strips_;
  int64_t shared_bytes_;  // If not 0, the threads first flatten all of the input together.
  PixelBlocks blocks_;
  Patch patch_;
  std::vector<int64_t> segment_offsets_;
  std::vector<DepthBlock> depth_blocks_;
  std::vector<int32_t> ones_;  // A panel that sums input rows, for the weights' zero points.
  std::optional<SparseGemm> sparse_;
  ScratchLayout scratch_;
  int64_t starts_at_, patch_at_, flat_at_, sums_at_, row_sums_at_, lanes_at_;
};

}  // namespace nybble::cpu
