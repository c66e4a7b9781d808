// An Expression as calls to element kernels, each over a block of elements held in the first-level cache.
#pragma once

#include <array>
#include <vector>

#include "ir/expression.h"
#include "kernels/cpu/instruction_set.h"

namespace nybble::cpu {

struct ElementProgram {
  // The operands are the first registers, and the output is the last.
  struct Operation {
    ElementKernel kernel;
    std::array<int, 3> arguments;
    int result;
  };
  struct Literal {
    int result;
    int64_t size;
    alignas(8) std::array<std::byte, 8> value;
  };

  std::vector<Operation> operations;
  std::vector<Literal> literals;
  int registers = 0;
  int64_t widest_element = 1;

  // Both take the address of each register, and the number of elements in it.
  void fill_literals(std::byte* const* addresses, int64_t count) const;
  void run(std::byte* const* addresses, int64_t count) const {
    for (const auto& [kernel, arguments, result] : operations)
      kernel(addresses[arguments[0]], addresses[arguments[1]], addresses[arguments[2]], addresses[result],
             count);
  }
};

ElementProgram translate(const Expression& expression, int operand_count, const InstructionSet& isa);

// For an opcode that is one kernel.
Function function_of(Opcode opcode);

// Joins two kernels where no single one converts between the types.
std::vector<DType> conversion_path(DType from, DType to);

}  // namespace nybble::cpu
