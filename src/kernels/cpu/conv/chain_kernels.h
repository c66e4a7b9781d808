// The first two links of a ConvChain. Between them lie *planes*: a few padded rows of one vector of channels.
// These hold floats even in an integer chain, since a float sums so few products of bytes exactly.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nybble::cpu {

// What becomes of a link's sums.
struct LinkFinish {
  enum class Kind { Clamp, HardSwish, Silu, Requantize };
  Kind kind;
  float low, high;
  // Requantize gives round(clamp(sum * scale + bias)), and the zero point is added when that is stored as a
  // byte. The other kinds find the bias in the sum.
  const float *scales = nullptr, *biases = nullptr;
  int32_t zero_point = 0;

  LinkFinish from(int64_t column) const {
    return kind == Kind::Requantize
               ? LinkFinish{kind, low, high, scales + column, biases + column, zero_point}
               : *this;
  }
};

// Some pixels by one panel of weights. Each vector of the panel goes to its own plane.
struct Expansion {
  const std::byte* const* inputs;  // For each pixel, the first of its `runs` of `steps` lanes.
  const int64_t* places;           // For each pixel, in bytes into a plane.
  int64_t pixels;
  int64_t runs, steps, run_bytes;
  const std::byte* weights;
  int64_t vectors;
  const void* start;          // Of the sums.
  const std::byte* prefetch;  // As in PanelGemm.
  int64_t prefetch_step;
  LinkFinish finish;
  std::byte* planes;
  int64_t plane_bytes;
};

// Whole rows of a depthwise convolution, from the planes of one panel to channels-last pixels.
struct PlaneFilter {
  const std::byte* planes;
  int64_t plane_bytes;
  const int64_t* input_rows;  // In bytes into a plane, from the top of the first window on.
  int64_t rows, columns, channels;
  const float* weights;  // For each plane, a vector that the sums start from, and then one for each tap.
  LinkFinish finish;
  std::byte* output;
  int64_t pixel_bytes;
  float* totals;  // If not null, each pixel of floats is added to them, in whole vectors.
};
using FilterKernel = void (*)(const PlaneFilter& filter);

// Steps of a panel of float weights, each times the gate of its input channel.
struct GatedSteps {
  const std::byte* weights;
  int64_t steps, vectors;
  const float* gates;
  std::byte* output;
};

}  // namespace nybble::cpu
