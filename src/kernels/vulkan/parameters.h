// What several shaders' push constants have in common.
#pragma once

#include <array>
#include <cstdint>

namespace nybble::vulkan {

// For `quotient` in common.glsl.
constexpr uint32_t inverse_of(int64_t divisor) { return divisor > 0 ? UINT32_MAX / divisor : 0; }

// Of a tensor of rank 4: the strides of its first three axes, then its first element.
using RowLayout = std::array<uint32_t, 4>;

// As in window.glsl. Each pair is height, then width.
struct WindowParameters {
  using Pair = std::array<int32_t, 2>;
  Pair input_size{1, 1};
  Pair output_size{1, 1};
  Pair size{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair pad{0, 0};
  std::array<uint32_t, 2> output_size_inverse{};
};

enum class EpilogueBit {
  RawSums,
  RoundBeforeResidual,
  FloatResidual,
  ByteResidual,
  SignedResidual,
  ByteOutput,
  SignedOutput,
  HalfResidual,  // These four say that a float is of 16 bits, and then which kind.
  BfloatResidual,
  HalfOutput,
  BfloatOutput,
};

// As in epilogue.glsl.
struct EpilogueParameters {
  uint16_t bits = 0;
  uint16_t activation = 0;
  float clamp_low = 0;
  float clamp_high = 0;
  float before_scale = 1;
  float before_inverse_scale = 1;
  float residual_scale = 1;
  float output_inverse_scale = 1;
  // Before the residual, of the residual, of the output. Those of int8 are raised by 128.
  std::array<uint8_t, 4> zero_points{};
};

// As in fourier.comp.
enum class FourierPass { Read, Stage, Filter, Write };

// What quantized_rows.comp does to its input.
enum class Prologue { None, RmsNorm, SiluGate, GeluTanhGate };

// How a QuantizedMatMul's zero points are stored.
enum class ZeroPoints { Absent, Bytes, Floats };

// Quantized weights are stored in panels of this many columns; see quantized_weights.glsl.
constexpr int64_t kPanelColumns = 16;

}  // namespace nybble::vulkan
