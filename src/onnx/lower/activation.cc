#include "onnx/lower/activation.h"

#include <algorithm>
#include <cctype>

namespace nybble::onnx {
namespace {

Value where_negative(Value x, Value replacement) { return select(x < 0, replacement, x); }

// Written so that large inputs do not overflow, and small results keep their digits.
Value softplus(Value x) {
  const Value wide = x.widened();
  return (wide.apply(Max, 0) + log1p(wide.apply(Abs).apply(Neg).apply(Exp))).cast(x.dtype());
}

Value elu(Value x, float alpha, float stretch = 1) {
  const Value wide = x.widened();
  const Value exponent = stretch == 1 ? wide : wide / stretch;
  return where_negative(wide, (exponent.apply(Exp) - 1) * alpha).cast(x.dtype());
}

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

Value gated(const Lowering& node, Value gate) {
  const Value x = node.input_of_rank(1, gate.rank());
  for (int axis = 0; axis < x.rank(); ++axis)
    node.graph().require(Condition::Kind::Equal, gate.dims()[axis], x.dims()[axis],
                         "the sizes of gate and value");
  return (gate * x.widened()).cast(x.dtype());
}

const std::vector<NamedActivation>& named_activations() {
  using Floats = const std::vector<float>&;
  static const std::vector<NamedActivation> kActivations = {
      {"Relu", {}, [](Value x, Floats) { return x.apply(Max, 0); }},
      {"LeakyRelu", {0.01F}, [](Value x, Floats p) { return where_negative(x, x * p[0]); }},
      {"ThresholdedRelu", {1}, [](Value x, Floats p) { return select(x.scalar(p[0]) < x, x, x.scalar(0)); }},
      {"Elu", {1}, [](Value x, Floats p) { return elu(x, p[0]); }},
      {"Celu", {1}, [](Value x, Floats p) { return elu(x, p[0], p[0]); }},
      {"Selu", {1.67326319F, 1.05070102F}, [](Value x, Floats p) { return elu(x, p[0]) * p[1]; }},
      {"Sigmoid", {}, [](Value x, Floats) { return x.apply(Sigmoid); }},
      {"Tanh", {}, [](Value x, Floats) { return x.apply(Tanh); }},
      {"HardSigmoid", {0.2F, 0.5F}, [](Value x, Floats p) { return clamp(x * p[0] + p[1], 0, 1); }},
      {"Softplus", {}, [](Value x, Floats) { return softplus(x); }},
      {"Softsign", {}, [](Value x, Floats) { return x / (x.apply(Abs) + 1); }},
      {"Affine", {1, 0}, [](Value x, Floats p) { return x * p[0] + p[1]; }},
      {"ScaledTanh", {1, 1}, [](Value x, Floats p) { return (x * p[1]).apply(Tanh) * p[0]; }},
      {"ParametricSoftplus", {1, 1}, [](Value x, Floats p) { return softplus(x * p[1]) * p[0]; }},
  };
  return kActivations;
}

}  // namespace

NamedActivation activation_named(std::string_view name) {
  auto lower_case = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedActivation& activation : named_activations()) {
    if (std::ranges::equal(activation.name, name, {}, lower_case, lower_case)) return activation;
  }
  fail(ErrorKind::Unsupported, "the activation {} is not supported", name);
}

void add_activation_lowerings(Lowerings& table) {
  for (const NamedActivation& activation : named_activations()) {
    table[std::string(activation.name)] = [&activation](Lowering& node) {
      std::vector<float> parameters = activation.parameters;
      for (size_t i = 0; i < parameters.size(); ++i)
        parameters[i] = node.real(i == 0                      ? "alpha"
                                  : activation.name == "Selu" ? "gamma"
                                                              : "beta",
                                  parameters[i]);
      node.output(activation.formula(node.input(0), parameters));
    };
  }
  using Node = const Lowering&;
  auto add = [&](const char* name, Value (*function)(Node, Value)) {
    table[name] = [function](Lowering& node) { node.output(function(node, node.input(0))); };
  };
  add("PRelu", [](Node node, Value x) { return where_negative(x, x * node.input(1)); });
  add("HardSwish", [](Node, Value x) { return x.apply(HardSwish); });
  add("Mish", [](Node, Value x) { return x * softplus(x).apply(Tanh); });
  add("Swish", [](Node node, Value x) { return swish(x, node.real("alpha", 1)); });
  add("Shrink", shrink);
  add("Gelu", gelu);
  add("GeGLU", [](Node node, Value x) { return gated(node, gelu(node, x.widened())); });
  add("SwiGLU", [](Node node, Value x) { return gated(node, swish(x.widened(), node.real("alpha", 1))); });
  add("com.microsoft.Gelu", gelu);
  add("com.microsoft.BiasGelu", [](Node node, Value x) { return (x + node.input(1)).apply(Gelu); });
  add("com.microsoft.FastGelu",
      [](Node node, Value x) { return (node.has(1) ? x + node.input(1) : x).apply(GeluTanh); });
  add("com.microsoft.QuickGelu", [](Node node, Value x) { return swish(x, node.real("alpha", 1.702F)); });
}

}  // namespace nybble::onnx
