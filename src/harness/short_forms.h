// The bodies `conv(...)`, `int4(...)`, `group_norm(...)` and `batch_norm(...)`, which stand for longer ones.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "training/norm.h"

namespace nybble::harness {

// Transpose, QLinearConv, Transpose on square, channels-last uint8 images. Its tensors are named as
// QLinearConv's operands are: x, x_scale, x_zero_point, w, w_scale, y_scale, y_zero_point, bias, y.
struct ConvForm {
  int64_t batch = 1, in = 0, out = 0, size = 0, kernel = 1, stride = 1, pad = 0, groups = 1;

  int64_t output_size() const { return (size + 2 * pad - kernel) / stride + 1; }
};

// MatMulNBits on float32, with no zero points. Its tensors are x, w, scales and y.
struct Int4Form {
  int64_t m = 1, k = 0, n = 0, group = 32, level = 0;
};

// A norm in training, on square images. The model is its forward pass.
struct NormForm {
  NormProblem problem;
  bool backward = false;  // A benchmark times the backward pass too.
};

using ShortForm = std::variant<ConvForm, Int4Form, NormForm>;

std::optional<ShortForm> parse_short_form(std::string_view body);
std::string spell_out(const ShortForm& form);

}  // namespace nybble::harness
