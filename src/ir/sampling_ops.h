// Operators whose every output reads many inputs, in a pattern that other operators could only spell
// out at great cost in memory. They take float32 or float64.
#pragma once

#include <array>
#include <string_view>

#include "ir/window.h"

namespace nybble {

// From planes [P,H,W] to int32 [P,OH,OW]: the row-major position in its plane of each window's first NaN,
// or else of its first maximum. A window that holds only padding gives 0.
struct PoolArgMax {
  static constexpr std::string_view kName = "PoolArgMax";
  Window window;
};

// Operands: channels-last images [B,H,W,C], boxes [R,4] as x1, y1, x2, y2, and int32 [R], the image of each
// box. The output is [R, C, bins...], as ONNX defines it. An image out of range gives zeros.
struct RoiAlign {
  static constexpr std::string_view kName = "RoiAlign";
  std::array<int64_t, 2> bins{1, 1};  // Down and across.
  int64_t samples = 0;                // Along each axis of a bin; 0 for at least one a pixel.
  float scale = 1;                    // From the boxes' units to pixels.
  bool centred = true;                // Pixel i lies at i + 0.5.
  bool largest = false;               // A bin gives its largest weighted pixel, and not its mean sample.
};

// Operands: signals [B,S,1 or 2], real or complex, int32 starts [F], and a window [N]. The output
// [B,F,bins,2] holds the first bins, at most N, of the transform of each frame times the window. Samples
// outside the signal are 0. `inverse` only flips the exponent's sign.
struct Fourier {
  static constexpr std::string_view kName = "Fourier";
  Dim bins;
  bool inverse = false;
};

}  // namespace nybble
