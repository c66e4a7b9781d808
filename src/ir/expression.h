#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace nybble {

// Arguments have the result's type unless a comment says otherwise. Integer arithmetic wraps.
enum class Opcode : uint8_t {
  // No arguments.
  Load,     // Operand number `integer`.
  Literal,  // `real` for a float type, else `integer`.
  // One argument.
  Cast,  // From any type, by the rules of store_real and store_integer.
  Neg,
  Abs,
  Sign,
  Not,  // Logical on bool, bitwise on integers, as are And, Or and Xor.
  // One float argument.
  Floor,
  Ceil,
  Round,  // Ties to even.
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
  // Two arguments.
  Add,
  Sub,
  Mul,
  Div,        // Integers truncate, and give 0 for a zero divisor.
  Remainder,  // With the dividend's sign, as C's % and fmod. Integers give 0 for a zero divisor.
  Pow,        // Floats only.
  Min,        // Min and Max return NaN if either argument is.
  Max,
  And,
  Or,
  Xor,
  Equal,  // The comparisons take two of one type and give bool.
  Less,
  LessOrEqual,
  // Three arguments.
  Select,      // A bool, the value if true, the value if false.
  Quantize,    // x, scale, zero point, all float32: saturate(round(x / scale) + zero point).
  Dequantize,  // An integer x; float32 scale and zero point: (x - zero point) * scale, as float32.
};

std::string_view name_of(Opcode opcode);
int arity_of(Opcode opcode);

struct Instruction {
  Opcode opcode = Opcode::Load;
  DType dtype = DType::F32;
  std::array<uint8_t, 3> arguments{};  // Positions of earlier instructions.
  int64_t integer = 0;
  double real = 0;

  bool operator==(const Instruction&) const = default;
};

// A straight-line program whose last instruction is its result. Intermediate float16 and bfloat16
// results may be held in float32, except that a Cast always rounds.
using Expression = std::vector<Instruction>;

constexpr int kMaxInstructions = 32;
constexpr int kMaxExpressionOperands = 6;

}  // namespace nybble
