// Chooses among the flash-attention shaders and their tiles.
#pragma once

#include "backends/vulkan/driver/capabilities.h"

namespace nybble::vulkan {

struct FlashProblem {
  int64_t matrices = 1;  // Sequences times heads.
  int64_t queries = 0;
  int64_t depth = 0;
  int64_t width = 0;
  std::optional<MatrixShape> matrix;
  bool has_fragments = false;
  bool is_plain = false;  // Enough for flash_workgroup.comp.
  bool is_causal = false;
  bool is_general = false;  // The pipeline is to serve any length.
};

struct FlashTiling {
  enum class Kind { Threads, Matrix, Workgroup, Fragments };
  Kind kind;
  int64_t rows, keys, channels, threads;

  int64_t padded_depth(const FlashProblem& problem) const;
  std::string name() const;
};

// Those that fit the device. The first is the likely best.
std::vector<FlashTiling> flash_tilings(const Capabilities& capabilities, const FlashProblem& problem);

}  // namespace nybble::vulkan
