// The activations that a recurrent layer or a fused operator may name.
#pragma once

#include "onnx/lower/lowering.h"

namespace nybble::onnx {

struct NamedActivation {
  std::string_view name;
  std::vector<float> parameters;  // None, alpha, or alpha and beta.
  Value (*formula)(Value x, const std::vector<float>& parameters);

  Value operator()(Value x) const { return formula(x, parameters); }
};

// With its default parameters. The case of the name does not matter.
NamedActivation activation_named(std::string_view name);

}  // namespace nybble::onnx
