// The operator families that multiply by weights, and the epilogue that they share.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/floats.h"
#include "ir/window.h"

namespace nybble {

// Every product has these operand slots. N is the number of output channels, the last axis.
enum GemmOperand : uint8_t {
  kGemmInput,
  kGemmWeights,
  kGemmScale,        // Optional constant float32 [N].
  kGemmBias,         // Optional constant float32 [N].
  kGemmResidual,     // Optional, shaped as the output: floats, or 8-bit with Epilogue::residual.
  kGemmZeroPoints,   // Of the weights; optional constant. See each operator.
  kGemmGroupScales,  // QuantizedMatMul only.
  kGemmInputLevels,  // Optional, for an integer MatMul: the DynamicLevels of its input.
  kGemmOperandCount,
};

// real = (stored - zero_point) * scale, with `dtype` uint8 or int8.
struct Quantization {
  DType dtype = DType::U8;
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
};

enum class Activation { None, Clamp, Gelu, GeluTanh, Silu, HardSwish };

// What happens to each sum before it is stored, in this order, skipping what is absent:
//   y = sum * scale[n] + bias[n]
//   y = dequantize(quantize(y, before_residual))
//   y = y + dequantize(residual)
//   y = activation(y)
//   y = quantize(y, output)
// The result is float32, or 8-bit with `output`. Float products have no Quantization at all.
// An integer product with no scale has an empty epilogue and stores its int32 sums.
struct Epilogue {
  std::optional<Quantization> before_residual;
  std::optional<Quantization> residual;
  Activation activation = Activation::None;
  float clamp_low = -INFINITY;  // Clamp keeps a NaN.
  float clamp_high = INFINITY;
  std::optional<Quantization> output;
};

// Conv and MatMul are integer if input and weights are each uint8 or int8. They then sum
// (input - input_zero_point) * (weight - zero_points[n]) exactly in int32, with zero_points int32 [N].
// Input levels give the input's zero point in its place, and another factor of the scale.
//
// They are float if the input is float32, float16 or bfloat16. The weights may then be of any of those
// types, or 8-bit with zero points as above. Weights need not be constant. Other types have no epilogue.

// Channels-last: input [B,H,W,C], weights [N,KH,KW,C/groups], output [B,OH,OW,N].
// Padding adds nothing to the sum, which is to say that it holds the zero point.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  int64_t groups = 1;
  int32_t input_zero_point = 0;
  Epilogue epilogue;
  FloatTypes floats;
  bool has_planar_input = false;  // Then that is [B,C,H,W]. Only where the Target asks for it.

  template <class Sizes>
  Sizes channels_last(const Sizes& input) const {
    return has_planar_input ? Sizes{input[0], input[2], input[3], input[1]} : input;
  }
};

// Convolutions that run as one, so that the wide tensors between them stay in the cache: one without groups,
// a depthwise one or a max pool, and for floats perhaps a pointwise one. The operands are those of each in
// turn, with constant weights, and an input only for the first. passes/conv_chains.cc says what else they
// must be.
//
// Two more pointwise links make a squeeze-and-excite *gate*. They work on the mean pixel of the second link's
// result, and scale each of its channels before it is projected.
struct ConvChain {
  static constexpr std::string_view kName = "ConvChain";
  enum Link : uint8_t { kExpand, kDepthwise, kProject, kSqueeze, kExcite };
  std::vector<Conv> links;
  // The second link is a max pool of values that are not negative, and has only its window.
  bool pools = false;
  bool has_sigmoid = false;  // After kExcite.

  bool has(Link link) const { return links.size() > link; }
  static constexpr int slot(int link, GemmOperand operand) { return link * kGemmOperandCount + operand; }
};

// Input [...,M,K] by weights [...,K,N], or [...,N,K] if transposed. The weights have rank 2, or the
// input's rank; then each batch axis of either is 1 or the output's size.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  bool transposed_weights = false;
  int32_t input_zero_point = 0;
  Epilogue epilogue;
  FloatTypes floats;
};

// Float input [...,K] by weights quantized in groups along K. With G = ceil(K / group_size), the
// constant operands are: weights, uint8 [N, G, group_size*bits/8], low bits first; group scales,
// float32 [N,G]; zero points, uint8 or float32 [N,G], or 2^(bits-1) if absent. Values past K in the
// last group are arbitrary and must be ignored.
struct QuantizedMatMul {
  static constexpr std::string_view kName = "QuantizedMatMul";
  int bits = 4;                   // 2, 4 or 8.
  int64_t group_size = 32;        // A power of two, 16 or more.
  bool allow_int8_input = false;  // The file lets the input be quantized to int8 in blocks.
  Epilogue epilogue;
  FloatTypes floats;
};

enum RoutedOperand : uint8_t {
  kRoutedInput,       // Float32 [R,K].
  kRoutedExperts,     // Int32 [R], each from 0 to E - 1.
  kRoutedWeights,     // Constant, as are the next two.
  kRoutedScales,      // Only with `bits`.
  kRoutedZeroPoints,  // Likewise, and optional; uint8.
  kRoutedOperandCount,
};

// Multiplies each row by the weights of its own expert, and reads no others. The output is float32 [R,N].
// Weights are floats [E,N,K]. With `bits` they are as QuantizedMatMul's, behind an axis of E.
struct RoutedMatMul {
  static constexpr std::string_view kName = "RoutedMatMul";
  int bits = 0;
  int64_t group_size = 0;
  bool allow_int8_input = false;
};

// The float32 vector {scale, zero point} with which DynamicQuantizeLinear makes uint8 of a float32 tensor.
struct DynamicLevels {
  static constexpr std::string_view kName = "DynamicLevels";

  bool operator==(const DynamicLevels&) const = default;
};

}  // namespace nybble
