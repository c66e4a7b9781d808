// Blocking and threading for the sparse kernels. Their sums are those of TiledGemm bit for bit, if the
// weights are finite, since they add the same products in the same order.
#pragma once

#include "backends/cpu/gemm/finisher.h"
#include "backends/cpu/gemm/gemm_problem.h"

namespace nybble::cpu {

bool is_relu(const Epilogue& epilogue);
// Whether the tensor comes from a ReLU, so that it is worth sampling.
bool may_be_sparse(const Graph& graph, NodeId id);
// Whether the kernels can take one matrix of constant weights in this layout. They must also be finite.
bool can_skip_zeros(const PanelLayout& layout);

class SparseGemm {
 public:
  // Whether the problem allows it, and is large enough to repay the sample.
  static bool suits(const GemmProblem& problem);

  SparseGemm(GemmProblem problem, const Finisher& finisher, int threads);

  int64_t scratch_bytes() const { return scratch_.size(); }
  // From a sample of the input, as a multiple of TiledGemm's.
  double expected_time(const Call& call) const;
  void run(const Call& call, const PanelSource& weights) const;
  void run_alone(const Call& call, const PanelSource& weights, std::byte* scratch) const;

 private:
  class Worker;

  double sampled_density(const Call& call) const;  // The share of the input that is not zero.
  int64_t panels() const { return ceil_div(problem_.layout.columns, problem_.layout.panel_width); }
  int64_t first_column(int64_t strip) const {
    return std::min(strip * panels() / strips_ * problem_.layout.panel_width, problem_.layout.columns);
  }
  int64_t mask_stride() const { return blocks_.largest().pixels() + 1; }  // The last is their union.

  GemmProblem problem_;
  Finisher finisher_;
  int64_t strips_;
  PixelBlocks blocks_;
  Patch patch_;
  std::vector<Segment> segments_;
  ScratchLayout scratch_;
  int64_t sums_at_, starts_at_, masks_at_, patch_at_;
};

}  // namespace nybble::cpu
