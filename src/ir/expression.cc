#include "ir/expression.h"

namespace nybble {

std::string_view name_of(Opcode opcode) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"Load", "Literal", "Cast",      "Neg",         "Abs",    "Sign",      "Not",       "Floor",
       "Ceil", "Round",   "Sqrt",      "Exp",         "Log",    "Sin",       "Cos",       "Tanh",
       "Erf",  "Sigmoid", "Gelu",      "GeluTanh",    "Silu",   "HardSwish", "Add",       "Sub",
       "Mul",  "Div",     "Remainder", "Pow",         "Min",    "Max",       "And",       "Or",
       "Xor",  "Equal",   "Less",      "LessOrEqual", "Select", "Quantize",  "Dequantize"});
  static_assert(kNames.size() == static_cast<size_t>(Opcode::Dequantize) + 1);
  return kNames[static_cast<size_t>(opcode)];
}

int arity_of(Opcode opcode) {
  if (opcode < Opcode::Cast) return 0;
  if (opcode < Opcode::Add) return 1;
  return opcode < Opcode::Select ? 2 : 3;
}

}  // namespace nybble
