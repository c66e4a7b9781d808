// The loops of GroupNorm and BatchNorm, on one tile of a tensor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "training/norm.h"

namespace nybble::cpu {

// Arrays over a tile's channels, with room for a whole last vector. With z = (x - centre) * factor + shift
// and g = dy * activation'(z),
//   y = activation(z) and dx = g * factor + (x - centre) * slope + offset.
struct NormCoefficients {
  float *centre, *factor, *shift, *slope, *offset;
};

// Two sums for each channel, with room for a whole last vector.
struct NormSums {
  double *first, *second;
};

// Element (row, channel, i) lies at row * row_stride + channel * channel_stride + i, with i below `length`.
struct NormTile {
  const std::byte *x, *dy;
  std::byte* output;
  int64_t rows, row_stride;
  int64_t channels, channel_stride;
  int64_t length;
  NormCoefficients coefficients;
  NormActivation activation;
  bool frozen;  // The statistics do not depend on x, so there is no slope or offset.
  // Writing the output also prefetches the inputs this many bytes on, so that memory works both ways.
  int64_t ahead;
  bool streams;  // The output is too large to stay in cache.

  void move(int64_t bytes) {
    x += bytes;
    if (dy != nullptr) dy += bytes;
    if (output != nullptr) output += bytes;
  }
};

struct NormLoops {
  void (*moments)(const NormTile& tile, const NormSums& sums);  // Of x - centre, and of its square.
  void (*normalize)(const NormTile& tile);
  void (*gradient_sums)(const NormTile& tile, const NormSums& sums);  // Of g, and of g * (x - centre).
  void (*input_gradient)(const NormTile& tile);
};

// Each for float32, float16 and bfloat16.
struct NormKernels {
  std::array<NormLoops, 3> along_length;
  std::array<NormLoops, 3> across_channels;  // For a channel stride of 1.
};

}  // namespace nybble::cpu
