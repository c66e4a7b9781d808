#pragma once

#include <algorithm>

#include "ir/graph.h"

namespace nybble::harness {

// How often a node quantizes on the way to its result. At a tie, each time may fall either way.
inline int roundings_in(const Node& node) {
  if (const Epilogue* epilogue = epilogue_of(node.op))
    return (epilogue->before_residual ? 1 : 0) + (epilogue->output ? 1 : 0);
  if (const Conversions* conversions = conversions_of(node.op)) return conversions->output ? 1 : 0;
  if (const auto* elementwise = node.as<Elementwise>())
    return static_cast<int>(
        std::ranges::count(elementwise->expression, Opcode::Quantize, &Instruction::opcode));
  return node.as<QuantizeLinear>() != nullptr ? 1 : 0;
}

}  // namespace nybble::harness
