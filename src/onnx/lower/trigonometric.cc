// Functions that are too rare for instructions of their own, in forms that keep their precision
// near zero and do not overflow early.
#include <numbers>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using std::numbers::ln2;

// Beyond this, adding 1 to a square changes nothing, even in float64.
constexpr double kLarge = 1e9;

// The angle of (cosine, sine), with cosine >= 0. Each step adds the tangent of the error, which cubes it.
Value angle_of(Value sine, Value cosine) {
  Value angle = sine / (sine.apply(Abs) + cosine) * (std::numbers::pi / 2);
  for (int step = 0; step < (sine.dtype() == DType::F64 ? 3 : 2); ++step) {
    const Value c = angle.apply(Cos);
    const Value s = angle.apply(Sin);
    angle = angle + (sine * c - cosine * s) / (cosine * c + sine * s);
  }
  return angle;
}

Value one_minus(Value x) { return x.scalar(1) - x; }

Value cosh(Value x) {
  const Value root = (x.apply(Abs) * 0.5).apply(Exp);
  return root * 0.5 * root + x.scalar(0.5) / root / root;
}

Value asinh(Value x) {
  const Value size = x.apply(Abs);
  const Value square = x * x;
  return x.apply(Sign) *
         select(size < kLarge, log1p(size + square / ((square + 1).apply(Sqrt) + 1)), size.apply(Log) + ln2);
}

}  // namespace

// The rounding error of 1 + x cancels in the quotient.
Value log1p(Value x) {
  const Value sum = x + 1;
  return select(sum.apply(Equal, 1), x, sum.apply(Log) * select(x < kLarge, x / (sum - 1), x.scalar(1)));
}

// Near zero, the hyperbolic tangent has the digits that subtracting 1 would lose.
Value expm1(Value x) {
  const Value power = x.apply(Exp);
  return select(x.apply(Abs) < 1e-17, x, select(x < 1, (x * 0.5).apply(Tanh) * (power + 1), power - 1));
}

void add_trigonometric_lowerings(Lowerings& table) {
  auto add = [&](const char* name, Value (*function)(Value)) {
    table[name] = [function](Lowering& node) {
      node.output(function(node.float_input(0).widened()).cast(node.input(0).dtype()));
    };
  };
  add("Tan", [](Value x) { return x.apply(Sin) / x.apply(Cos); });
  add("Atan", [](Value x) { return angle_of(clamp(x, -1e30, 1e30), x.scalar(1)); });
  add("Asin", [](Value x) { return angle_of(x, (one_minus(x) * (x + 1)).apply(Sqrt)); });
  add("Acos", [](Value x) { return angle_of(one_minus(x).apply(Sqrt), (x + 1).apply(Sqrt)) * 2; });
  add("Log1p", log1p);
  add("Expm1", expm1);
  add("Cosh", cosh);
  add("Sinh", [](Value x) { return x.apply(Tanh) * cosh(x); });
  add("Asinh", asinh);
  add("Acosh", [](Value x) {
    return select(x < kLarge, log1p(x - 1 + (x - 1).apply(Sqrt) * (x + 1).apply(Sqrt)), x.apply(Log) + ln2);
  });
  add("Atanh",
      [](Value x) { return x.apply(Sign) * log1p(x.apply(Abs) * 2 / one_minus(x.apply(Abs))) * 0.5; });
}

}  // namespace nybble::onnx
