#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

Value where_negative(Value x, Value replacement) { return select(x < 0, replacement, x); }

// Written so that large inputs do not overflow, and small results keep their digits.
Value softplus(Value x) { return x.apply(Max, 0) + log1p(x.apply(Abs).apply(Neg).apply(Exp)); }

Value swish(Value x, float alpha) { return alpha == 1 ? x.apply(Silu) : x * (x * alpha).apply(Sigmoid); }

Value gelu(const Lowering& node, Value x) {
  return x.apply(node.choice("approximate", {"none", "tanh"}) == "tanh" ? GeluTanh : Gelu);
}

Value shrink(const Lowering& node, Value x) {
  const float threshold = node.real("lambd", 0.5F);
  const float bias = node.real("bias", 0);
  const Value real = is_float(x.dtype()) ? x : x.cast(DType::F64);
  return select(real < -threshold, real + bias,
                select(real.scalar(threshold) < real, real - bias, real.scalar(0)))
      .cast(x.dtype());
}

}  // namespace

void add_activation_lowerings(Lowerings& table) {
  using Node = const Lowering&;
  auto add = [&](const char* name, Value (*function)(Node, Value)) {
    table[name] = [function](Lowering& node) { node.output(function(node, node.input(0))); };
  };
  add("Relu", [](Node, Value x) { return x.apply(Max, 0); });
  add("LeakyRelu", [](Node node, Value x) { return where_negative(x, x * node.real("alpha", 0.01F)); });
  add("PRelu", [](Node node, Value x) { return where_negative(x, x * node.input(1)); });
  add("ThresholdedRelu",
      [](Node node, Value x) { return select(x.scalar(node.real("alpha", 1)) < x, x, x.scalar(0)); });
  add("Elu",
      [](Node node, Value x) { return where_negative(x, (x.apply(Exp) - 1) * node.real("alpha", 1)); });
  add("Celu", [](Node node, Value x) {
    const float alpha = node.real("alpha", 1);
    return where_negative(x, ((x / alpha).apply(Exp) - 1) * alpha);
  });
  add("Selu", [](Node node, Value x) {
    return where_negative(x, (x.apply(Exp) - 1) * node.real("alpha", 1.67326319F)) *
           node.real("gamma", 1.05070102F);
  });
  add("Sigmoid", [](Node, Value x) { return x.apply(Sigmoid); });
  add("Tanh", [](Node, Value x) { return x.apply(Tanh); });
  add("HardSigmoid",
      [](Node node, Value x) { return clamp(x * node.real("alpha", 0.2F) + node.real("beta", 0.5F), 0, 1); });
  add("HardSwish", [](Node, Value x) { return x.apply(HardSwish); });
  add("Softplus", [](Node, Value x) { return softplus(x); });
  add("Softsign", [](Node, Value x) { return x / (x.apply(Abs) + 1); });
  add("Mish", [](Node, Value x) { return x * softplus(x).apply(Tanh); });
  add("Swish", [](Node node, Value x) { return swish(x, node.real("alpha", 1)); });
  add("Shrink", shrink);
  add("Gelu", gelu);
  add("com.microsoft.Gelu", gelu);
  add("com.microsoft.BiasGelu", [](Node node, Value x) { return (x + node.input(1)).apply(Gelu); });
  add("com.microsoft.FastGelu",
      [](Node node, Value x) { return (node.has(1) ? x + node.input(1) : x).apply(GeluTanh); });
  add("com.microsoft.QuickGelu", [](Node node, Value x) { return swish(x, node.real("alpha", 1.702F)); });
}

}  // namespace nybble::onnx
