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
  const std::string mode = node.string("auto_pad", "NOTSET");
  const bool is_explicit = mode == "NOTSET" || mode.empty();
  const Shape pads = is_explicit ? per_axis(node, "pads", Shape(2 * count, 0), 0) : Shape(2 * count, 0);
  node.ignore({"pads", "ceil_mode"});  // auto_pad overrides them.
  Padding padding = Padding::Explicit;
  if (mode == "SAME_UPPER") {
    padding = Padding::SameUpper;
  } else if (mode == "SAME_LOWER") {
    padding = Padding::SameLower;
  } else if (!is_explicit && mode != "VALID") {
    fail(ErrorKind::InvalidModel, "'{}' is not a value of auto_pad", mode);
  }
  Windows windows;
  for (size_t i = 0; i < count; ++i)
    windows.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[count + i], padding,
                       is_explicit && node.flag("ceil_mode")});
  return windows;
}

}  // namespace nybble::onnx
