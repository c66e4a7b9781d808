// Loops that compute each element from the elements at the same position of up to three arrays.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace nybble::cpu {

// Unused arguments may be anything. The output may be an argument of the same element size.
using ElementKernel = void (*)(const void* a, const void* b, const void* c, void* output, int64_t count);

enum class Function {
  Neg,
  Abs,
  Sign,
  Not,
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Sin,
  Cos,
  Tanh,
  Erf,
  Sigmoid,
  Gelu,
  GeluTanh,
  Silu,
  HardSwish,
  Add,
  Sub,
  Mul,
  Div,
  Remainder,
  Pow,
  Min,
  Max,
  And,
  Or,
  Xor,
  Equal,
  Less,
  LessOrEqual,
  Select,
  Level,  // round(a / b) + c, with NaN as minus infinity.
  Real,   // (a - c) * b.
};

// Each returns null for what it has no kernel for.
struct ElementKernels {
  ElementKernel (*function)(Function function, DType arguments);
  ElementKernel (*conversion)(DType from, DType to);
  // output[i] = table[input[i]], for a table of 256 bytes.
  void (*look_up)(const uint8_t* table, const uint8_t* input, uint8_t* output, int64_t count) = nullptr;
};

// The types that seldom take a model's time, built once for the architecture's baseline.
extern const ElementKernels kBaselineElements;

}  // namespace nybble::cpu
