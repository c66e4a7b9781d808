// A convolution or a matrix product, in the terms of tiled_gemm.h.
#pragma once

#include "backends/cpu/conv/patch.h"
#include "backends/cpu/gemm/panels.h"

namespace nybble::cpu {

// One group of a convolution, or one matrix of a batch.
struct Slice {
  int64_t first_input = 0;
  int64_t matrix = 0;
  int64_t first_row = 0;
  int64_t first_column = 0;
};

struct GemmProblem {
  ConvShape shape;
  InputForm form;
  PanelLayout layout;
  std::vector<Slice> slices = {Slice{}};
  bool has_weight_zero_points = false;
  bool reads_panels_in_place = false;
  bool may_skip_padding = false;  // Its zeros make NaN of a weight that is not finite.
  bool may_skip_zeros = false;    // If there may be many, and can_skip_zeros.

  bool joins_taps() const { return layout.segments == shape.down.window.size; }
};

}  // namespace nybble::cpu
