// Elementwise arithmetic, logic and casts.
#include <cmath>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

Value fold_inputs(const Lowering& node, Opcode opcode) {
  Value result = node.input(0);
  for (size_t i = 1; i < node.input_count(); ++i) result = result.apply(opcode, node.input(i));
  return result;
}

// Its sum may be beyond a 16-bit float.
void lower_mean(Lowering& node) {
  Value sum = node.float_input(0).widened();
  for (size_t i = 1; i < node.input_count(); ++i) sum = sum + node.input(i).widened();
  node.output((sum / static_cast<double>(node.input_count())).cast(node.input(0).dtype()));
}

// By squaring, since float64 lacks the digits. From the 64th power on only those of 0, 1 and -1 fit,
// and for them the exponent's parity is all that counts.
Value integer_power(Value base, Value exponent) {
  exponent = exponent.cast(DType::I64);
  const Value is_negative = exponent < 0;
  const Value is_plain = (exponent < 64).apply(And, is_negative.apply(Not));
  const Value bits = select(is_plain, exponent, exponent.apply(And, 1) + 62).cast(DType::I32);
  Value result = base.scalar(1);
  Value square = base;
  for (int bit = 1; bit < 64; bit *= 2, square = square * square)
    result = select(bits.apply(And, bit).cast(DType::Bool), result * square, result);
  result = select(is_negative.apply(And, base.apply(Abs).apply(Equal, 1).apply(Not)), base.scalar(0), result);
  return checked(result, is_negative.apply(And, base.apply(Equal, 0)), "integer division by zero");
}

Value power(Value base, Value exponent) {
  if (exponent.is_constant() && product(exponent.dims()) == 1 && exponent.rank() <= base.rank()) {
    const double value = base.graph().constant(exponent.id()).real(0);
    if (value == 1) return base;
    if (value == 2) return base * base;
    if (value == 3) return base * base * base;
  }
  if (exponent.dtype() == base.dtype() && is_float(base.dtype())) return base.apply(Pow, exponent);
  if (!is_float(base.dtype()) && !is_float(exponent.dtype())) return integer_power(base, exponent);
  const Value real = is_float(base.dtype()) ? base.widened() : base.cast(DType::F64);
  return real.apply(Pow, exponent.cast(real.dtype())).cast(base.dtype());
}

Value divisor_of(const Lowering& node) {
  return is_float(node.input(1).dtype()) ? node.input(1) : checked_divisor(node.input(1));
}

void lower_mod(Lowering& node) {
  const Value divisor = divisor_of(node);
  Value remainder = node.input(0).apply(Remainder, divisor);
  if (node.flag("fmod") || !is_signed(divisor.dtype())) return node.output(remainder);
  const Value sign = divisor.apply(Sign);
  if (is_float(divisor.dtype())) remainder = select(remainder.apply(Equal, 0), sign * 0, remainder);
  node.output(select(remainder.apply(Sign) * sign < 0, remainder + divisor, remainder));
}

void lower_is_inf(Lowering& node) {
  const Value x = node.float_input(0);
  // Nothing equals NaN, which switches a side off.
  const Value positive = x.apply(Equal, node.flag("detect_positive", true) ? HUGE_VAL : NAN);
  node.output(positive.apply(Or, x.apply(Equal, node.flag("detect_negative", true) ? -HUGE_VAL : NAN)));
}

void lower_clip(Lowering& node) {
  auto bound = [&](size_t i) {
    return product(node.input(i).dims()) == 1 ? node.input(i).reshape({}) : node.input(i);
  };
  Value x = node.input(0);
  if (node.attribute("min") != nullptr) x = x.apply(Max, node.real("min", 0));
  if (node.has(1)) x = x.apply(Max, bound(1));
  if (node.attribute("max") != nullptr) x = x.apply(Min, node.real("max", 0));
  node.output(node.has(2) ? x.apply(Min, bound(2)) : x);
}

void lower_bit_shift(Lowering& node) {
  const Value x = node.input(0);
  const int bits = bits_of(x.dtype());
  if (is_float(x.dtype()) || bits < 8) fail(ErrorKind::InvalidModel, "cannot shift {}", name_of(x.dtype()));
  // The last factor is 0, by which both multiplying and dividing give 0.
  Tensor factors(x.dtype(), {bits + 1});
  for (int i = 0; i <= bits; ++i)
    factors.set_integer(i, i < bits ? static_cast<int64_t>(uint64_t{1} << i) : 0);
  const Value amount = node.input(1);
  const Value position = select(amount < 0, amount.scalar(bits), amount.apply(Min, bits));
  const Value factor = constant_of(node.graph(), factors).gather(0, position.cast(DType::I32));
  if (node.choice("direction", {"RIGHT", "LEFT"}) == "LEFT") return node.output(x * factor);
  // Division truncates, but a negative number must round down, as its complement does.
  node.output(is_signed(x.dtype()) ? select(x < 0, (x.apply(Not) / factor).apply(Not), x / factor)
                                   : x / factor);
}

// A plain cast rounds up and saturates.
Value to_power_of_two(const Lowering& node, Value x) {
  const std::string mode = node.choice("round_mode", {"up", "down", "nearest"});
  x = x.dtype() == DType::F64 ? x : x.cast(DType::F32);
  Value y = x;
  if (mode != "up") {
    const Value above = x.cast(DType::F8E8M0).cast(x.dtype());
    y = select(x < above * (mode == "down" ? 1 : 0.75), above / 2, above);
  }
  const Value is_outside = (x < 0x1p-127).apply(Or, x.scalar(0x1p127) < x);
  return (node.flag("saturate", true) ? y : select(is_outside, x.scalar(NAN), y)).cast(DType::F8E8M0);
}

// A float that is out of range is undefined. It becomes 0, as in ONNX's own cases.
Value to_narrow_integer(Value x, DType dtype) {
  const Value whole = x.cast(DType::I32);
  const Value inside =
      clamp(whole, static_cast<double>(lowest_of(dtype)), static_cast<double>(highest_of(dtype)));
  return (is_float(x.dtype()) ? select(inside.apply(Equal, whole), whole, whole.scalar(0)) : whole)
      .cast(dtype);
}

}  // namespace

Value checked_divisor(Value divisor) {
  const auto* sizes = divisor.graph()[divisor.id()].as<ShapeValue>();
  if (sizes == nullptr) return checked(divisor, divisor.apply(Equal, 0), "integer division by zero");
  for (const Dim& size : sizes->values)
    divisor.graph().require(Condition::Kind::AtMost, 1, max(size, size * -1),
                            "the size of an integer divisor");
  return divisor;
}

Value convert_type(const Lowering& node, Value x, DType dtype) {
  node.ignore({"round_mode", "saturate"});  // They bear only on some types.
  if (x.dtype() == dtype || !is_storage_only(dtype)) return {x.graph(), cast(x.graph(), x.id(), dtype)};
  if (!is_float(dtype)) return to_narrow_integer(x, dtype);
  if (dtype == DType::F8E8M0) return to_power_of_two(node, x);
  if (x.dtype() != DType::F64) x = x.cast(DType::F32);
  return (node.flag("saturate", true) ? clamp(x, -largest_finite(dtype), largest_finite(dtype)) : x)
      .cast(dtype);
}

void add_arithmetic_lowerings(Lowerings& table) {
  for (Opcode opcode : {Abs, Ceil, Cos, Erf, Exp, Floor, Log, Neg, Not, Round, Sign, Sin, Sqrt}) {
    table[std::string(name_of(opcode))] = [opcode](Lowering& node) {
      node.output(node.input(0).apply(opcode));
    };
  }
  for (Opcode opcode : {Add, And, Equal, Less, LessOrEqual, Mul, Or, Sub, Xor}) {
    table[std::string(name_of(opcode))] = [opcode](Lowering& node) {
      node.output(node.input(0).apply(opcode, node.input(1)));
    };
  }
  for (const std::string name : {"And", "Not", "Or", "Xor"}) table["Bitwise" + name] = table[name];
  table["Greater"] = [](Lowering& node) { node.output(node.input(1) < node.input(0)); };
  table["GreaterOrEqual"] = [](Lowering& node) {
    node.output(node.input(1).apply(LessOrEqual, node.input(0)));
  };
  table["Max"] = [](Lowering& node) { node.output(fold_inputs(node, Max)); };
  table["Min"] = [](Lowering& node) { node.output(fold_inputs(node, Min)); };
  table["Sum"] = [](Lowering& node) { node.output(fold_inputs(node, Add)); };
  table["Mean"] = lower_mean;
  table["Div"] = [](Lowering& node) { node.output(node.input(0) / divisor_of(node)); };
  table["Pow"] = [](Lowering& node) { node.output(power(node.input(0), node.input(1))); };
  table["Mod"] = lower_mod;
  table["Reciprocal"] = [](Lowering& node) { node.output(node.input(0).scalar(1) / node.input(0)); };
  table["BitShift"] = lower_bit_shift;
  table["IsNaN"] = [](Lowering& node) { node.output(node.input(0).apply(Equal, node.input(0)).apply(Not)); };
  table["IsInf"] = lower_is_inf;
  table["Clip"] = lower_clip;
  table["Where"] = [](Lowering& node) { node.output(select(node.input(0), node.input(1), node.input(2))); };
  table["Cast"] = [](Lowering& node) {
    node.output(convert_type(node, node.input(0), dtype_of(node.integer("to"))));
  };
  table["CastLike"] = [](Lowering& node) {
    node.output(convert_type(node, node.input(0), node.input(1).dtype()));
  };
  table["Identity"] = [](Lowering& node) { node.bind(0, node.binding(0)); };
}

}  // namespace nybble::onnx
