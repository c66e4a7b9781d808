// Chooses how gemm.comp divides a product, from its sizes and the device's capabilities.
#pragma once

#include <optional>

#include "backends/vulkan/driver/capabilities.h"

namespace nybble::vulkan {

struct TilingProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t units = 0;  // Of 16 bytes, along the depth.
  int64_t matrices = 1;
  int64_t operand_bytes = 4;  // Of an element as it is multiplied.
  int64_t source_bytes = 4;   // Of an input element as it is stored.
  int64_t piece_bytes = 16;   // Of one load from the input.
  bool quantized = false;
  bool unpacks_bytes = false;  // For want of a dot product.
  std::optional<MatrixShape> matrix;
  int64_t plain_depth = 0;  // Nonzero if workgroup_gemm.comp can do it.
};

// The fields are named as in gemm.comp.
struct Tiling {
  int64_t warps_m = 1;
  int64_t warps_n = 1;
  int64_t slices = 1;
  int64_t tiles_m = 1;
  int64_t tiles_n = 1;
  int64_t step = 4;
  int64_t stages = 1;
  MatrixShape fragment{1, 4, 16};
  int64_t warp_threads = 1;
  bool is_workgroup = false;  // For workgroup_gemm.comp, whose compiler divides the tile as it likes.

  int64_t rows() const { return warps_m * tiles_m * fragment.rows; }
  int64_t columns() const { return warps_n * tiles_n * fragment.columns; }
  int64_t threads() const { return warps_m * warps_n * slices * warp_threads; }
  int64_t shared_slots() const;
  std::string name() const;
};

// Those that fit the device and the problem.
std::vector<Tiling> tilings_for(const Capabilities& capabilities, const TilingProblem& problem);
size_t likely_best(const std::vector<Tiling>& tilings, const Capabilities& capabilities,
                   const TilingProblem& problem);

}  // namespace nybble::vulkan
