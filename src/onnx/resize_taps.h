// Where Resize samples along one axis, and with what weights. The tables depend only on sizes, but are as
// long as the axis, so unlike the lowerings this is fully optimised.
#pragma once

#include "base/tensor.h"

namespace nybble::onnx {

// The defaults are the meaning before opset 11.
struct Resampling {
  enum class Filter { Nearest, Linear, Cubic };
  enum class Mapping {
    HalfPixel,
    Asymmetric,
    HalfPixelForNearest,
    PytorchHalfPixel,
    HalfPixelSymmetric,
    AlignCorners,
    CropAndResize
  };
  enum class Rounding { HalfDown, HalfUp, Floor, Ceil, FloorUnlessShrinking };

  Filter filter = Filter::Nearest;
  Mapping mapping = Mapping::Asymmetric;
  Rounding rounding = Rounding::FloorUnlessShrinking;
  double cubic_coefficient = -0.75;
  bool excludes_outside = false;
  double squeeze = 1;  // Antialiasing stretches the filter by its inverse.

  int64_t taps() const;
};

// `geometry` holds the input's length, the scale's numerator and denominator, and the start and end of the
// region if there is one. The output's last axis is the resized one, and one before it counts the taps.
void fill_positions(const Resampling& resampling, const Tensor& geometry, Tensor& output);  // int32.
void fill_weights(const Resampling& resampling, const Tensor& geometry,
                  Tensor& output);  // float32 or float64.
void fill_outside(const Resampling& resampling, const Tensor& geometry, Tensor& output);  // bool.

}  // namespace nybble::onnx
