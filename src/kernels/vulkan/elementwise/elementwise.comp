// Evaluates an expression on strided operands, four output elements a thread. The instructions are
// specialization constants: the driver unrolls the interpreter's loop and keeps only what they use.
#version 450
#include "common.glsl"
#include "math.glsl"
#include "tensors.glsl"
#include "values.glsl"

layout(constant_id = 2) const uint RANK = 1;
layout(constant_id = 3) const uint OPERANDS = 1;
layout(constant_id = 4) const uint OPERAND_SIZES = 0;  // Four bits for each operand.
// Whether a thread's four elements are always aligned neighbours, or one element, of each operand.
layout(constant_id = 5) const bool VECTOR = false;
layout(constant_id = 6) const uint BROADCAST_OPERANDS = 0;  // With VECTOR, a bit for those with one.
layout(constant_id = 7) const uint LENGTH = 1;
layout(constant_id = 8) const uint LOW_OPCODES = 0;  // A bit for each that the expression uses.
layout(constant_id = 9) const uint HIGH_OPCODES = 0;
layout(constant_id = 10) const bool USES_64_BITS = false;

// From the low bits up: the opcode (7 bits), then 5 bits each for three arguments, the result's type
// and the first argument's type.
#define FOUR_INSTRUCTIONS(a, b, c, d)             \
  layout(constant_id = a) const uint CODE##a = 0; \
  layout(constant_id = b) const uint CODE##b = 0; \
  layout(constant_id = c) const uint CODE##c = 0; \
  layout(constant_id = d) const uint CODE##d = 0;
FOUR_INSTRUCTIONS(11, 12, 13, 14)
FOUR_INSTRUCTIONS(15, 16, 17, 18)
FOUR_INSTRUCTIONS(19, 20, 21, 22)
FOUR_INSTRUCTIONS(23, 24, 25, 26)
FOUR_INSTRUCTIONS(27, 28, 29, 30)
FOUR_INSTRUCTIONS(31, 32, 33, 34)
FOUR_INSTRUCTIONS(35, 36, 37, 38)
FOUR_INSTRUCTIONS(39, 40, 41, 42)
uint program[32] = {CODE11, CODE12, CODE13, CODE14, CODE15, CODE16, CODE17, CODE18, CODE19, CODE20, CODE21,
                    CODE22, CODE23, CODE24, CODE25, CODE26, CODE27, CODE28, CODE29, CODE30, CODE31, CODE32,
                    CODE33, CODE34, CODE35, CODE36, CODE37, CODE38, CODE39, CODE40, CODE41, CODE42};

layout(push_constant) uniform Parameters {
  uint start, count;  // The output is bound from element `start` on.
  uint firsts[6];
};

// Two words of literal for each instruction; then, from the last axis to the first, its size and
// each operand's stride.
layout(binding = 1) readonly buffer Table { uint table[]; };
INPUT_TENSOR(2, operand0)
INPUT_TENSOR(3, operand1)
INPUT_TENSOR(4, operand2)
INPUT_TENSOR(5, operand3)
INPUT_TENSOR(6, operand4)
INPUT_TENSOR(7, operand5)

uvec2 operands[6][4];

void locate(uint index, out uint offsets[6]) {
  UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] = firsts[i];
  UNROLL for (uint axis = 0; axis < RANK; ++axis) {
    uint entry = 2 * LENGTH + axis * (1 + OPERANDS);
    uint outer = axis + 1 == RANK ? 0 : index / table[entry];
    uint position = axis + 1 == RANK ? index : index - outer * table[entry];
    UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] += position * table[entry + 1 + i];
    index = outer;
  }
}

#define LOAD_OPERAND(i)                                                             \
  if (i < OPERANDS) {                                                               \
    uint bytes = OPERAND_SIZES >> 4 * i & 15;                                       \
    if (VECTOR && (BROADCAST_OPERANDS >> i & 1) == 0) {                             \
      operand##i##_four(bytes, offsets[0][i] / 4, operands[i]);                     \
    } else {                                                                        \
      UNROLL for (uint lane = 0; lane < 4; ++lane) {                                \
        operands[i][lane] = operand##i##_one(bytes, offsets[VECTOR ? 0 : lane][i]); \
      }                                                                             \
    }                                                                               \
  }

// Asking first whether any instruction has the opcode lets the driver drop the others before it
// unrolls the loop, which it may refuse to do while their own loops are inside.
#define IS(name)                                                                         \
  (((Opcode_##name < 32 ? LOW_OPCODES : HIGH_OPCODES) >> Opcode_##name % 32 & 1) != 0 && \
   opcode == Opcode_##name)

float float_result(uint opcode, float a, float b) {
  if (IS(Neg)) return uintBitsToFloat(floatBitsToUint(a) ^ SIGN_BIT);
  if (IS(Abs)) return uintBitsToFloat(magnitude_bits(a));
  if (IS(Sign)) return magnitude_bits(a) == 0 || is_nan(a) ? a : with_sign_of(1.0, a);
  if (IS(Floor)) return floor(is_normal(a) || !is_ordinary(a) ? a : with_sign_of(0.5, a));
  if (IS(Ceil)) return ceil(is_normal(a) || !is_ordinary(a) ? a : with_sign_of(0.5, a));
  if (IS(Round)) return round_even(a);
  if (IS(Sqrt)) return square_root(a);
  if (IS(Exp)) return exponential(a);
  if (IS(Log)) return logarithm(a);
  if (IS(Sin)) return sine(a, 0);
  if (IS(Cos)) return sine(a, 1);
  if (IS(Tanh)) return hyperbolic_tangent(a);
  if (IS(Erf)) return erf(a);
  if (IS(Sigmoid)) return sigmoid(a);
  if (IS(Gelu)) return gelu(a);
  if (IS(GeluTanh)) return gelu_tanh(a);
  if (IS(Silu)) return silu(a);
  if (IS(HardSwish)) return hard_swish(a);
  if (IS(Div)) return divide(a, b);
  if (IS(Remainder)) return remainder_of(a, b);
  if (IS(Pow)) return power(a, b);
  // Each instruction rounds by itself, as it would unfused.
  precise float result = opcode == Opcode_Add ? a + b : opcode == Opcode_Sub ? a - b : a * b;
  return result;
}

uvec2 integer_result(uint opcode, uint type, uvec2 a, uvec2 b) {
  if (IS(Neg)) return negate64(a);
  if (IS(Abs)) return magnitude(type, a);
  if (IS(Sign)) return is_negative(type, a) ? uvec2(~0u) : of_bool(a != uvec2(0));
  if (IS(Not)) return type == DType_Bool ? a ^ uvec2(1, 0) : ~a;
  if (IS(Add)) return add64(a, b);
  if (IS(Sub)) return add64(a, negate64(b));
  if (IS(Mul)) return multiply64(a, b);
  if (IS(And)) return a & b;
  if (IS(Or)) return a | b;
  if (IS(Xor)) return a ^ b;
  if (!IS(Div) && !IS(Remainder)) return a;
  uvec4 division = divide64(type, a, b, USES_64_BITS);
  return opcode == Opcode_Div ? division.xy : division.zw;
}

uvec2 result_of(uint opcode, uint type, uint argument_type, uvec2 a, uvec2 b, uvec2 c) {
  if (IS(Quantize)) return quantize(type, real(a), real(b), real(c));
  if (IS(Cast)) return convert(argument_type, type, a);
  if (IS(Min)) return smaller(type, a, b);
  if (IS(Max)) return larger(type, a, b);
  if (IS(Equal)) return of_bool(is_equal(argument_type, a, b));
  if (IS(Less)) return of_bool(is_less(argument_type, a, b));
  if (IS(LessOrEqual)) return of_bool(is_less(argument_type, a, b) || is_equal(argument_type, a, b));
  if (IS(Select)) return a.x != 0 ? b : c;
  if (IS(Dequantize)) return dequantize(argument_type, a, real(b), real(c));
  if (is_float(type)) return of_real(float_result(opcode, real(a), real(b)));
  return wrap(type, integer_result(opcode, type, a, b));
}

uint field(uint code, uint number) { return code >> (7 + 5 * number) & 31; }

uvec2 values[LENGTH];

void execute(uint i, uint lane) {
  uint code = program[i], opcode = code & 127;
  if (opcode == Opcode_Load) {
    values[i] = decode(field(code, 3), operands[field(code, 0)][lane]);
  } else if (opcode == Opcode_Literal) {
    values[i] = uvec2(table[2 * i], table[2 * i + 1]);
  } else {
    values[i] = result_of(opcode, field(code, 3), field(code, 4), values[field(code, 0)],
                          values[field(code, 1)], values[field(code, 2)]);
  }
}

uvec2 evaluate(uint lane) {
#ifdef SPELLED_OUT
  // For a driver that will not unroll a long loop with so large a body, and would interpret it.
#define ONE(i) \
  if (i < LENGTH) execute(i, lane);
#define FOUR(i) ONE(i) ONE(i + 1) ONE(i + 2) ONE(i + 3)
  FOUR(0) FOUR(4) FOUR(8) FOUR(12) FOUR(16) FOUR(20) FOUR(24) FOUR(28);
#else
  UNROLL for (uint i = 0; i < LENGTH; ++i) execute(i, lane);
#endif
  return values[LENGTH - 1];
}

void main() {
  uint quad = global_index();
  if (quad >= ceil_div(count, 4)) return;
  uint offsets[4][6];
  UNROLL for (uint lane = 0; lane < (VECTOR ? 1 : 4); ++lane) {
    locate(start + min(4 * quad + lane, count - 1), offsets[lane]);
  }
  LOAD_OPERAND(0) LOAD_OPERAND(1) LOAD_OPERAND(2) LOAD_OPERAND(3) LOAD_OPERAND(4) LOAD_OPERAND(5);

  uint type = field(program[LENGTH - 1], 3);
  uvec2 results[4];
  UNROLL for (uint lane = 0; lane < 4; ++lane) results[lane] = encode(type, evaluate(lane));
  store_four(size_of(type), quad, results);
}
