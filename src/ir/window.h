#pragma once

#include <array>
#include <cstdint>

#include "ir/dim.h"

namespace nybble {

enum class Padding { Explicit, SameUpper, SameLower };

// How a convolution or a pool slides along one axis.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  Padding padding = Padding::Explicit;
  bool ceil_mode = false;  // The last window may then reach past pad_after.

  int64_t reach() const { return (size - 1) * dilation + 1; }
  bool reads_one_pixel() const { return size == 1 && stride == 1 && pad_before == 0 && pad_after == 0; }
  Dim output_size(const Dim& input_size) const;
  std::pair<Dim, Dim> pads(const Dim& input_size) const;  // Before and after.
  // The same axis with explicit pads. Output o reads input o*stride - pad_before + k*dilation.
  WindowAxis resolved(int64_t input_size) const;
};

using Window = std::array<WindowAxis, 2>;  // Height, then width.

}  // namespace nybble
