#include "onnx/lower/window.h"

#include <algorithm>

namespace nybble::onnx {

Shape per_axis(const Lowering& node, const char* name, Shape fallback, int64_t least) {
  constexpr int64_t kLargest = 1 << 24;
  const size_t count = fallback.size();
  Shape values = node.integers(name, std::move(fallback));
  const bool in_range =
      std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kLargest; });
  if (values.size() != count || !in_range) {
    fail(ErrorKind::InvalidModel, "{} is {}, but must be {} values from {} to {}", name, to_string(values),
         count, least, kLargest);
  }
  return values;
}

Windows read_windows(const Lowering& node, const Shape& default_sizes) {
  const size_t count = default_sizes.size();
  const Shape sizes = per_axis(node, "kernel_shape", default_sizes, 1);
  const Shape strides = per_axis(node, "strides", Shape(count, 1), 1);
  const Shape dilations = per_axis(node, "dilations", Shape(count, 1), 1);
  const Shape pads = per_axis(node, "pads", Shape(2 * count, 0), 0);
  Windows windows;
  for (size_t i = 0; i < count; ++i)
    windows.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
  return windows;
}

Windows with_auto_pad(const Lowering& node, Windows windows) {
  const std::string mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  if (mode == "NOTSET" || mode.empty()) return windows;
  const Padding padding = mode == "VALID"        ? Padding::Explicit
                          : mode == "SAME_UPPER" ? Padding::SameUpper
                                                 : Padding::SameLower;
  for (WindowAxis& window : windows) window = {window.size, window.stride, window.dilation, 0, 0, padding};
  return windows;
}

}  // namespace nybble::onnx
