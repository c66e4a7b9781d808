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

Value power(Value base, Value exponent) {
  if (exponent.is_constant() && product(exponent.dims()) == 1 && exponent.rank() <= base.rank()) {
    const double value = base.graph().constant(exponent.id()).real(0);
    if (value == 1) return base;
    if (value == 2) return base * base;
    if (value == 3) return base * base * base;
  }
  if (is_float(base.dtype())) return base.apply(Pow, exponent.cast(base.dtype()));
  const Value result = base.cast(DType::F64).apply(Pow, exponent.cast(DType::F64));
  return (is_float(exponent.dtype()) ? result : select(result.apply(Abs) < 1, result, result.apply(Round)))
      .cast(base.dtype());
}

void lower_mod(Lowering& node) {
  const Value divisor = node.input(1);
  const Value remainder = node.input(0).apply(Remainder, divisor);
  if (node.flag("fmod") || !is_signed(divisor.dtype())) return node.output(remainder);
  node.output(select(remainder.apply(Sign) * divisor.apply(Sign) < 0, remainder + divisor, remainder));
}

void lower_is_inf(Lowering& node) {
  const Value x = node.float_input(0);
  // Nothing equals NaN, which switches a side off.
  const Value positive = x.apply(Equal, node.flag("detect_positive", true) ? HUGE_VAL : NAN);
  node.output(positive.apply(Or, x.apply(Equal, node.flag("detect_negative", true) ? -HUGE_VAL : NAN)));
}

void lower_clip(Lowering& node) {
  Value x = node.input(0);
  if (node.attribute("min") != nullptr) x = x.apply(Max, node.real("min", 0));
  if (node.has(1)) x = x.apply(Max, node.input(1));
  if (node.attribute("max") != nullptr) x = x.apply(Min, node.real("max", 0));
  node.output(node.has(2) ? x.apply(Min, node.input(2)) : x);
}

void lower_dropout(Lowering& node) {
  node.ignore({"ratio", "seed"});
  node.ignore_input(1);
  if (node.has(2) && node.constant_integer(2) != 0 &&
      !(node.has(1) && node.constant(1).size() == 1 && node.constant(1).real(0) == 0)) {
    fail(ErrorKind::Unsupported, "training mode is not supported");
  }
  const Value x = node.input(0);
  node.output(x);
  if (node.wants(1))
    node.output(1, x.scalar(1).cast(node.opset() < 10 ? x.dtype() : DType::Bool).expand(x.dims()));
}

void lower_bit_shift(Lowering& node) {
  const Value x = node.input(0);
  const int bits = bits_of(x.dtype());
  if (is_signed(x.dtype())) fail(ErrorKind::InvalidModel, "cannot shift {}", name_of(x.dtype()));
  // The last factor is 0, by which both multiplying and dividing give 0.
  Tensor factors(x.dtype(), {bits + 1});
  for (int i = 0; i <= bits; ++i)
    factors.set_integer(i, i < bits ? static_cast<int64_t>(uint64_t{1} << i) : 0);
  const Value factor = Value(node.graph(), add_constant(node.graph(), factors))
                           .gather(0, node.input(1).apply(Min, bits).cast(DType::I32));
  node.output(node.choice("direction", {"RIGHT", "LEFT"}) == "LEFT" ? x * factor : x / factor);
}

}  // namespace

Value convert_type(const Lowering& node, Value x, DType dtype) {
  node.ignore({"round_mode", "saturate"});  // They bear only on some types.
  if (x.dtype() == dtype || !is_storage_only(dtype)) return {x.graph(), cast(x.graph(), x.id(), dtype)};
  // A float that is out of a narrow integer's range wraps, as in ONNX's own cases.
  if (!is_float(dtype)) return x.cast(DType::I32).cast(dtype);
  if (dtype == DType::F8E8M0) {
    if (node.string("round_mode", "up") != "up" || !node.flag("saturate", true))
      fail(ErrorKind::Unsupported, "float8_e8m0fnu is only rounded up, with saturation");
    return x.cast(dtype);
  }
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
  for (Opcode opcode : {Add, And, Div, Equal, Less, LessOrEqual, Mul, Or, Sub, Xor}) {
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
  table["Mean"] = [](Lowering& node) {
    node.output(fold_inputs(node, Add) / static_cast<double>(node.input_count()));
  };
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
  table["Dropout"] = lower_dropout;
}

}  // namespace nybble::onnx
