// Blocking and threading for the clipped kernels.
#pragma once

#include "backends/cpu/gemm/clipped_weights.h"
#include "backends/cpu/gemm/tiled_gemm.h"

namespace nybble::cpu {

class ClippedGemm {
 public:
  // The problem is stated as for the widened kernels.
  ClippedGemm(GemmProblem problem, ClippedWeights weights, const Finisher& finisher, int threads);

  int64_t scratch_bytes() const { return scratch_.size(); }
  // Does nothing, and returns false, if the input is too widely spread.
  bool try_to_run(const Call& call) const;

 private:
  class Worker;

  int64_t depth() const { return problem_.layout.segments * problem_.layout.segment_length; }
  PixelBlocks choose_blocks(int threads) const;
  Patch make_patch() const;

  GemmProblem problem_;
  ClippedWeights weights_;
  Finisher finisher_;
  int64_t strips_;
  PixelBlocks blocks_;
  Patch patch_;
  std::vector<int64_t> segment_offsets_;
  ScratchLayout scratch_;
  int64_t sums_at_, starts_at_, clipped_at_, patch_at_, gathered_at_, excesses_at_;
};

}  // namespace nybble::cpu
