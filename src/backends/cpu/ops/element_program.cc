#include "backends/cpu/ops/element_program.h"

#include <algorithm>
#include <map>

#include "backends/cpu/ops/strided_loops.h"
#include "base/error.h"

namespace nybble::cpu {
namespace {

bool is_short_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

DType computed_as(DType dtype) {
  return is_short_float(dtype) ? DType::F32 : bits_of(dtype) == 4 ? DType::I8 : dtype;
}

class Translator {
 public:
  Translator(const Expression& expression, int operand_count, const InstructionSet& isa)
      : expression_(expression), isa_(isa), fixed_(operand_count) {
    program_.registers = operand_count;
  }

  ElementProgram run() {
    for (const Instruction& instruction : expression_) {
      program_.widest_element = std::max(program_.widest_element, size_of(instruction.dtype));
      values_.push_back(translate(instruction));
    }
    const Value result = convert(values_.back(), expression_.back().dtype);
    if (program_.operations.empty() || program_.operations.back().result != result.id) copy(result);
    share_registers();
    return std::move(program_);
  }

 private:
  struct Value {
    int id;
    DType dtype;  // As it is held, which may be wider than the instruction's type.
  };

  Value emit(ElementKernel kernel, DType dtype, std::initializer_list<Value> arguments) {
    if (kernel == nullptr)
      fail(ErrorKind::Internal, "an elementwise kernel for {} is missing", name_of(dtype));
    ElementProgram::Operation operation{kernel, {}, program_.registers++};
    operation.arguments.fill(arguments.begin()->id);
    std::ranges::transform(arguments, operation.arguments.begin(), &Value::id);
    program_.operations.push_back(operation);
    program_.widest_element = std::max(program_.widest_element, size_of(dtype));
    return {operation.result, dtype};
  }

  void copy(Value value) {
    const DType bits = is_short_float(value.dtype) ? DType::U16 : value.dtype;
    emit(isa_.conversion(bits, bits), value.dtype, {value});
  }

  Value convert(Value value, DType dtype) {
    for (DType next : conversion_path(value.dtype, dtype)) {
      const auto [known, added] = conversions_.try_emplace({value.id, next});
      if (added) known->second = emit(isa_.conversion(value.dtype, next), next, {value});
      value = known->second;
    }
    return value;
  }

  Value literal(const Instruction& instruction) {
    const DType dtype = computed_as(instruction.dtype);
    ElementProgram::Literal added{program_.registers++, size_of(dtype)};
    if (is_float(dtype)) {
      store_real(instruction.dtype, &added.value, 0, instruction.real);
      store_real(dtype, &added.value, 0, load_real(instruction.dtype, &added.value, 0));
    } else {
      store_integer(dtype, &added.value, 0, instruction.integer);
    }
    program_.widest_element = std::max(program_.widest_element, added.size);
    program_.literals.push_back(added);
    return {added.result, dtype};
  }

  Value apply(Function function, Value a, Value b, Value c) {
    const bool compares =
        function == Function::Equal || function == Function::Less || function == Function::LessOrEqual;
    return emit(isa_.function(function, b.dtype), compares ? DType::Bool : b.dtype, {a, b, c});
  }

  Value translate(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::Load) return {static_cast<int>(instruction.integer), instruction.dtype};
    if (opcode == Opcode::Literal) return literal(instruction);
    const auto given = [&](int i) {
      return values_[instruction.arguments[std::min(i, arity_of(opcode) - 1)]];
    };
    if (opcode == Opcode::Cast) return convert(given(0), instruction.dtype);
    const Value a =
        convert(given(0), opcode == Opcode::Dequantize ? DType::F32 : computed_as(given(0).dtype));
    const Value b = convert(given(1), computed_as(given(1).dtype));
    const Value c = convert(given(2), computed_as(given(2).dtype));
    if (const Instruction& power = expression_[instruction.arguments[opcode == Opcode::Pow ? 1 : 0]];
        opcode == Opcode::Pow && power.opcode == Opcode::Literal && (power.real == 2 || power.real == 3)) {
      const Value square = apply(Function::Mul, a, a, a);
      return power.real == 2 ? square : apply(Function::Mul, square, a, a);
    }
    const Value result = apply(function_of(opcode), a, b, c);
    return opcode == Opcode::Quantize ? convert(result, instruction.dtype) : result;
  }

  // Renumbers so that a result takes the register of one that is no longer needed.
  void share_registers() {
    std::vector<int> renamed(program_.registers);
    std::vector<const ElementProgram::Operation*> last_reader(program_.registers);
    for (const auto& operation : program_.operations) {
      for (int argument : operation.arguments) last_reader[argument] = &operation;
    }
    for (int id = 0; id < fixed_; ++id) renamed[id] = id;
    for (auto& literal : program_.literals) literal.result = renamed[literal.result] = fixed_++;
    int count = fixed_;
    std::vector<int> unused;
    for (auto& operation : program_.operations) {
      if (unused.empty() || &operation == &program_.operations.back()) unused.push_back(count++);
      operation.result = renamed[operation.result] = unused.back();
      unused.pop_back();
      for (int& argument : operation.arguments) {
        if (last_reader[argument] == &operation && renamed[argument] >= fixed_) {
          last_reader[argument] = nullptr;
          unused.push_back(renamed[argument]);
        }
        argument = renamed[argument];
      }
    }
    program_.registers = count;
  }

  const Expression& expression_;
  const InstructionSet& isa_;
  int fixed_;  // Registers that are never shared.
  ElementProgram program_;
  std::vector<Value> values_;
  std::map<std::pair<int, DType>, Value> conversions_;
};

}  // namespace

void ElementProgram::fill_literals(std::byte* const* addresses, int64_t count) const {
  for (const Literal& literal : literals)
    copy_to_dense({literal.value.data(), 1, 0, count, 0}, literal.size, addresses[literal.result]);
}

ElementProgram translate(const Expression& expression, int operand_count, const InstructionSet& isa) {
  return Translator(expression, operand_count, isa).run();
}

Function function_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::Neg: return Function::Neg;
    case Opcode::Abs: return Function::Abs;
    case Opcode::Sign: return Function::Sign;
    case Opcode::Not: return Function::Not;
    case Opcode::Floor: return Function::Floor;
    case Opcode::Ceil: return Function::Ceil;
    case Opcode::Round: return Function::Round;
    case Opcode::Sqrt: return Function::Sqrt;
    case Opcode::Exp: return Function::Exp;
    case Opcode::Log: return Function::Log;
    case Opcode::Sin: return Function::Sin;
    case Opcode::Cos: return Function::Cos;
    case Opcode::Tanh: return Function::Tanh;
    case Opcode::Erf: return Function::Erf;
    case Opcode::Sigmoid: return Function::Sigmoid;
    case Opcode::Gelu: return Function::Gelu;
    case Opcode::GeluTanh: return Function::GeluTanh;
    case Opcode::Silu: return Function::Silu;
    case Opcode::HardSwish: return Function::HardSwish;
    case Opcode::Add: return Function::Add;
    case Opcode::Sub: return Function::Sub;
    case Opcode::Mul: return Function::Mul;
    case Opcode::Div: return Function::Div;
    case Opcode::Remainder: return Function::Remainder;
    case Opcode::Pow: return Function::Pow;
    case Opcode::Min: return Function::Min;
    case Opcode::Max: return Function::Max;
    case Opcode::And: return Function::And;
    case Opcode::Or: return Function::Or;
    case Opcode::Xor: return Function::Xor;
    case Opcode::Equal: return Function::Equal;
    case Opcode::Less: return Function::Less;
    case Opcode::LessOrEqual: return Function::LessOrEqual;
    case Opcode::Select: return Function::Select;
    case Opcode::Quantize: return Function::Level;
    case Opcode::Dequantize: return Function::Real;
    case Opcode::Load:
    case Opcode::Literal:
    case Opcode::Cast: break;
  }
  fail(ErrorKind::Internal, "{} is not a function", name_of(opcode));
}

std::vector<DType> conversion_path(DType from, DType to) {
  std::vector<DType> path;
  const auto go_to = [&](DType next) {
    if (next != from) path.push_back(from = next);
  };
  if (from == to) return path;
  go_to(computed_as(from));
  if (is_short_float(to) && from != DType::F64) go_to(DType::F32);
  go_to(to);
  return path;
}

}  // namespace nybble::cpu
