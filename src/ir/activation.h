#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ir/expression.h"
#include "ir/gemm_ops.h"

namespace nybble {

// The activations that are one instruction.
constexpr std::array<std::pair<Activation, Opcode>, 4> kActivationOpcodes = {{
    {Activation::Gelu, Opcode::Gelu},
    {Activation::GeluTanh, Opcode::GeluTanh},
    {Activation::Silu, Opcode::Silu},
    {Activation::HardSwish, Opcode::HardSwish},
}};

inline Opcode opcode_of(Activation activation) {
  return std::ranges::find(kActivationOpcodes, activation, &std::pair<Activation, Opcode>::first)->second;
}

inline std::optional<Activation> activation_of(Opcode opcode) {
  const auto* found = std::ranges::find(kActivationOpcodes, opcode, &std::pair<Activation, Opcode>::second);
  return found == kActivationOpcodes.end() ? std::nullopt : std::optional(found->first);
}

}  // namespace nybble
