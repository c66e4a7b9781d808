// Float products that skip the zeros of their input, as a ReLU leaves them. One row at a time meets a strip
// of panels, so each multiplication loads its weights, and those must be in the first-level cache.
#pragma once

#include "kernels/cpu/gemm/gemm_kernels.h"

namespace nybble::cpu {

// Bit i is set if step i of a segment is not zero.
using StepMask = uint64_t;

struct StripSegment {
  const std::byte* strip;  // Its first panel. Only the last may be narrow.
  int64_t first_step;
};

// Some rows by one segment of a strip.
struct SparseProduct {
  const std::byte* const* rows;  // Readable for kRowsAhead more.
  int64_t row_count;
  int64_t offset;         // Of the segment, in bytes.
  const StepMask* masks;  // For each row.
  StripSegment weights;
  int64_t vectors, panel_bytes;
  float* sums;  // Dense. The first step starts them from zero.
  // What to fetch meanwhile, as if its strip were as wide.
  StripSegment upcoming;
  StepMask upcoming_steps;
  // With these, the sums are finished and go to the output.
  const Finishing* finishing = nullptr;
  int64_t first_column = 0;
  const float* residual = nullptr;
  float* output = nullptr;
  int64_t output_stride = 0;
};

struct SparseKernels {
  static constexpr int64_t kMostSteps = 64;  // In a segment.
  static constexpr int64_t kRowsAhead = 2;

  int64_t most_panels;  // In a strip.
  double fixed_cost;    // With no product to do, as a share of the dense kernels' time.
  // Gives the mask of each segment of one row, `stride` masks apart.
  void (*mark)(const std::byte* row, const Segment* segments, int64_t count, StepMask* masks, int64_t stride);
  void (*multiply)(const SparseProduct& product);
};

}  // namespace nybble::cpu
