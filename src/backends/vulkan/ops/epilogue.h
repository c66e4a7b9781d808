// The host's side of epilogue.glsl.
#pragma once

#include <vector>

#include "backends/vulkan/operators.h"
#include "kernels/vulkan/parameters.h"

namespace nybble::vulkan {

EpilogueParameters epilogue_parameters(const Task& task);

// The shader's FIXED_BITS. Fixing them shortens its code, but takes more pipelines, which a software
// driver compiles slowly.
int64_t fixed_bits(const Task& task, const Capabilities& capabilities);

// What makes a value of an 8-bit type unsigned when added, as flipping its top bit does.
inline int32_t unsigned_offset(DType dtype) { return dtype == DType::I8 ? 128 : 0; }

// Each output channel's scale, bias and weight zero point.
class ChannelTable {
 public:
  // `groups` is 1 for a kernel that takes the channels as one run.
  ChannelTable(const Preparation& preparation, int64_t groups);

  Range range(int64_t channels, const Encoder& encoder) const;
  // Whether any zero point is not 0 once the weights are int8.
  bool has_zero_points() const { return has_zero_points_; }

 private:
  std::vector<uint32_t> words(int64_t channels, const Tensor& scale, const Tensor& bias,
                              const Tensor& zero_points) const;

  int64_t groups_;
  int32_t zero_point_shift_ = 0;
  bool has_zero_points_ = false;
  Range uploaded_;  // Absent if the number of channels is not known; then none has values of its own.
};

}  // namespace nybble::vulkan
