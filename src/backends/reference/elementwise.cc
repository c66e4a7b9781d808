#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/reference/kernels.h"
#include "base/error.h"

namespace nybble::reference {
namespace {

constexpr int64_t kBlock = 1024;

// One instruction's results for a block of elements, in the member that suits its type.
struct Register {
  DType dtype = DType::F32;
  std::vector<double> reals;
  std::vector<int64_t> integers;

  double as_real(int64_t i) const {
    if (is_float(dtype)) return reals[i];
    return dtype == DType::U64 ? static_cast<double>(static_cast<uint64_t>(integers[i]))
                               : static_cast<double>(integers[i]);
  }

  // The setters round or wrap to the register's type.
  void set_real(int64_t i, double value) {
    if (dtype == DType::F32) {
      reals[i] = static_cast<float>(value);
      return;
    }
    alignas(8) std::byte cell[8];
    store_real(dtype, cell, 0, value);
    load(i, cell, 0);
  }

  void set_integer(int64_t i, int64_t value) {
    alignas(8) std::byte cell[8];
    store_integer(dtype, cell, 0, value);
    load(i, cell, 0);
  }

  void load(int64_t i, const void* data, int64_t offset) {
    if (reals.empty()) {
      integers[i] = load_integer(dtype, data, offset);
    } else {
      reals[i] = load_real(dtype, data, offset);
    }
  }
};

template <class T>
int64_t apply_integer(Opcode opcode, T a, T b, bool logical) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);  // The one quotient that overflows.
  switch (opcode) {
    case Opcode::Cast: return a;
    case Opcode::Neg: return 0 - x;
    case Opcode::Abs: return a > 0 ? x : 0 - x;
    case Opcode::Sign: return a > 0 ? 1 : a == 0 ? 0 : -1;
    case Opcode::Not: return logical ? x ^ 1 : ~x;
    case Opcode::Add: return x + y;
    case Opcode::Sub: return x - y;
    case Opcode::Mul: return x * y;
    case Opcode::Div: return b == 0 ? 0 : negates ? 0 - x : a / b;
    case Opcode::Remainder: return b == 0 || negates ? 0 : a % b;
    case Opcode::Min: return std::min(a, b);
    case Opcode::Max: return std::max(a, b);
    case Opcode::And: return x & y;
    case Opcode::Or: return x | y;
    case Opcode::Xor: return x ^ y;
    case Opcode::Equal: return a == b;
    case Opcode::Less: return a < b;
    case Opcode::LessOrEqual: return a <= b;
    default: fail(ErrorKind::Internal, "{} does not take integers", name_of(opcode));
  }
}

void execute(const Instruction& instruction, const std::vector<Register>& registers, int64_t count,
             Register& result) {
  const Opcode opcode = instruction.opcode;
  const Register& a = registers[instruction.arguments[0]];
  const Register& b = arity_of(opcode) > 1 ? registers[instruction.arguments[1]] : a;
  const Register& c = arity_of(opcode) > 2 ? registers[instruction.arguments[2]] : a;
  const bool real_result = is_float(result.dtype);
  const bool real_arguments = is_float(a.dtype);
  for (int64_t i = 0; i < count; ++i) {
    if (opcode == Opcode::Literal) {
      real_result ? result.set_real(i, instruction.real) : result.set_integer(i, instruction.integer);
    } else if (opcode == Opcode::Select) {
      const Register& chosen = a.integers[i] != 0 ? b : c;
      real_result ? result.set_real(i, chosen.reals[i]) : result.set_integer(i, chosen.integers[i]);
    } else if (opcode == Opcode::Quantize) {
      result.integers[i] = quantize(a.reals[i], b.reals[i], c.reals[i], result.dtype);
    } else if (opcode == Opcode::Dequantize) {
      result.set_real(i, (a.as_real(i) - c.reals[i]) * b.reals[i]);
    } else if (real_arguments) {
      result.set_real(i, apply_real(opcode, a.reals[i], b.reals[i]));
    } else if (real_result) {
      result.set_real(i, a.as_real(i));
    } else if (a.dtype == DType::U64) {
      result.set_integer(i, apply_integer<uint64_t>(opcode, a.integers[i], b.integers[i], false));
    } else {
      result.set_integer(i, apply_integer(opcode, a.integers[i], b.integers[i], a.dtype == DType::Bool));
    }
  }
}

// Calls visit(element, parameter) with the position of each element's scale and zero point.
template <class Visit>
void for_each_parameter(const QuantizationLayout& layout, const Operand& x, const Operand& scale,
                        Visit visit) {
  const int64_t count = element_count(x.shape);
  if (scale.shape.empty()) {
    for (int64_t i = 0; i < count; ++i) visit(i, 0);
    return;
  }
  const int64_t size = x.shape[layout.axis];
  const int64_t inner = span_of(x.shape, layout.axis + 1);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = i / inner % size;
    if (layout.block_size == 0) {
      visit(i, position);
    } else {
      visit(i,
            (i / inner / size * scale.shape[layout.axis] + position / layout.block_size) * inner + i % inner);
    }
  }
}

}  // namespace

double apply_real(Opcode opcode, double a, double b) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  switch (opcode) {
    case Opcode::Cast: return a;
    case Opcode::Neg: return -a;
    case Opcode::Abs: return std::abs(a);
    case Opcode::Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Opcode::Floor: return std::floor(a);
    case Opcode::Ceil: return std::ceil(a);
    case Opcode::Round: return std::nearbyint(a);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Exp: return std::exp(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Tanh: return std::tanh(a);
    case Opcode::Erf: return std::erf(a);
    case Opcode::Sigmoid: return 1 / (1 + std::exp(-a));
    case Opcode::Gelu: return 0.5 * a * std::erfc(-a / sqrt2);
    case Opcode::GeluTanh: return 0.5 * a * (1 + std::tanh(sqrt2 * inv_sqrtpi * (a + 0.044715 * a * a * a)));
    case Opcode::Silu: return a / (1 + std::exp(-a));
    case Opcode::HardSwish: return a * std::clamp(a / 6 + 0.5, 0.0, 1.0);
    case Opcode::Add: return a + b;
    case Opcode::Sub: return a - b;
    case Opcode::Mul: return a * b;
    case Opcode::Div: return a / b;
    case Opcode::Remainder: return std::fmod(a, b);
    case Opcode::Pow: return std::pow(a, b);
    case Opcode::Min: return std::isnan(b) ? b : std::min(a, b);
    case Opcode::Max: return std::isnan(b) ? b : std::max(a, b);
    case Opcode::Equal: return a == b;
    case Opcode::Less: return a < b;
    case Opcode::LessOrEqual: return a <= b;
    default: fail(ErrorKind::Internal, "{} does not take floats", name_of(opcode));
  }
}

void combine(Opcode opcode, Tensor& target, int64_t to, const void* source, int64_t from) {
  const DType dtype = target.dtype();
  if (is_float(dtype))
    return target.set_real(to, apply_real(opcode, target.real(to), load_real(dtype, source, from)));
  const int64_t a = target.integer(to);
  const int64_t b = load_integer(dtype, source, from);
  target.set_integer(to, dtype == DType::U64 ? apply_integer<uint64_t>(opcode, a, b, false)
                                             : apply_integer(opcode, a, b, false));
}

int64_t quantize(double x, double scale, double zero_point, DType dtype) {
  // The quotient is rounded to float32 first, as ONNX's is, which decides near ties.
  const double level = std::nearbyint(static_cast<float>(x / scale)) + zero_point;
  if (std::isnan(level)) return lowest_of(dtype);
  return static_cast<int64_t>(std::clamp<double>(level, lowest_of(dtype), highest_of(dtype)));
}

void compute(const Elementwise& op, Operands operands, Tensor& output) {
  const int64_t block = std::min(kBlock, output.size());
  std::vector<Register> registers;
  for (const Instruction& instruction : op.expression) {
    Register& added = registers.emplace_back(Register{instruction.dtype});
    is_float(added.dtype) ? added.reals.resize(block) : added.integers.resize(block);
  }
  std::vector<Operand> broadcast(operands.begin(), operands.end());
  for (Operand& operand : broadcast) static_cast<Strided&>(operand) = operand.broadcast_to(output.shape());

  for (int64_t begin = 0; begin < output.size(); begin += block) {
    const int64_t count = std::min(block, output.size() - begin);
    for (size_t r = 0; r < registers.size(); ++r) {
      const Instruction& instruction = op.expression[r];
      if (instruction.opcode != Opcode::Load) {
        execute(instruction, registers, count, registers[r]);
        continue;
      }
      const Operand& operand = broadcast[instruction.integer];
      const std::vector<int64_t> offsets = operand.offsets(begin, begin + count);
      for (int64_t i = 0; i < count; ++i) registers[r].load(i, operand.data, offsets[i]);
    }
    const Register& result = registers.back();
    for (int64_t i = 0; i < count; ++i) {
      result.reals.empty() ? output.set_integer(begin + i, result.integers[i])
                           : output.set_real(begin + i, result.reals[i]);
    }
  }
}

void compute(const QuantizeLinear& op, Operands operands, Tensor& output) {
  const std::vector<double> scales = operands[1].reals();
  const std::vector<double> zero_points = operands[2].reals();
  for_each_parameter(op, operands[0], operands[1], [&](int64_t i, int64_t p) {
    output.set_integer(
        i, quantize(load_real(DType::F32, operands[0].data, i), scales[p], zero_points[p], output.dtype()));
  });
}

void compute(const DequantizeLinear& op, Operands operands, Tensor& output) {
  const std::vector<double> scales = operands[1].reals();
  const std::vector<double> zero_points = operands[2].reals();
  for_each_parameter(op, operands[0], operands[1], [&](int64_t i, int64_t p) {
    output.set_real(i, (load_real(operands[0].dtype, operands[0].data, i) - zero_points[p]) * scales[p]);
  });
}

}  // namespace nybble::reference
