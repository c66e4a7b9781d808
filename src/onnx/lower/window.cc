// Convolutions and pools. They become channels-last between two transposes, which the passes cancel.
#include <algorithm>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kLargestAttribute = 1 << 24;

std::vector<int64_t> per_axis(const Lowering& node, const char* name, std::vector<int64_t> fallback,
                              int64_t least) {
  const size_t count = fallback.size();
  std::vector<int64_t> values = node.integers(name, std::move(fallback));
  const bool in_range = std::ranges::all_of(
      values, [&](int64_t value) { return value >= least && value <= kLargestAttribute; });
  if (values.size() != count || !in_range) {
    fail(ErrorKind::InvalidModel, "{} is {}, but must be {} values from {} to {}", name, to_string(values),
         count, least, kLargestAttribute);
  }
  return values;
}

// A 1-D window becomes a 2-D one of height 1.
Window read_window(const Lowering& node, Value x, const Shape& default_sizes) {
  const size_t count = x.rank() - 2;
  if (count > 2) fail(ErrorKind::Unsupported, "{}-D windows are not supported", count);
  const Shape sizes = per_axis(node, "kernel_shape", default_sizes, 1);
  const Shape strides = per_axis(node, "strides", Shape(count, 1), 1);
  const Shape dilations = per_axis(node, "dilations", Shape(count, 1), 1);
  const std::string mode = node.string("auto_pad", "NOTSET");
  const bool is_explicit = mode == "NOTSET" || mode.empty();
  const Shape pads = is_explicit ? per_axis(node, "pads", Shape(2 * count, 0), 0) : Shape(2 * count, 0);
  Padding padding = Padding::Explicit;
  if (mode == "SAME_UPPER") {
    padding = Padding::SameUpper;
  } else if (mode == "SAME_LOWER") {
    padding = Padding::SameLower;
  } else if (!is_explicit && mode != "VALID") {
    fail(ErrorKind::InvalidModel, "'{}' is not a value of auto_pad", mode);
  }
  Window window;
  for (size_t i = 0; i < count; ++i) {
    window[2 - count + i] = {sizes[i],
                             strides[i],
                             dilations[i],
                             pads[i],
                             pads[count + i],
                             padding,
                             is_explicit && node.flag("ceil_mode")};
  }
  return window;
}

Value channels_last(Value x) {
  x = x.move_axis(1, x.rank() - 1);
  return x.rank() == 4 ? x : x.reshape({x.dims()[0], 1, x.dims()[1], x.dims()[2]});
}

Value channels_first(Value y, int rank) {
  if (rank == 3) y = y.reshape({y.dims()[0], y.dims()[2], y.dims()[3]});
  return y.move_axis(rank - 1, 1);
}

Conv read_conv(const Lowering& node, Value x, Value weights, Conv op) {
  if (x.rank() < 3 || weights.rank() != x.rank())
    fail(ErrorKind::InvalidModel, "input and weights have ranks {} and {}", x.rank(), weights.rank());
  Shape sizes;
  for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(weights.dims()[axis].known().value_or(0));
  op.window = read_window(node, x, sizes);
  op.groups = node.integer("group", 1);
  if (op.groups < 1) fail(ErrorKind::InvalidModel, "group is {}, but must be positive", op.groups);
  return op;
}

// `x` is channels-last already.
Value add_conv(const Conv& op, Value x, Value weights, NodeId zero_points) {
  std::vector<NodeId> operands = {x.id(), channels_last(weights).id()};
  operands.resize(kProductOperandCount, kAbsent);
  operands[kProductZeroPoints] = zero_points;
  return channels_first({x.graph(), x.graph().add(op, operands)}, weights.rank());
}

void lower_conv(Lowering& node) {
  const Value x = node.float_input(0).widened();
  Value y = convolve(node, x, node.float_input(1).cast(x.dtype()));
  if (node.has(2)) y = y + node.input(2).widened().along_axis(1, y.rank());
  node.output(y.cast(node.input(0).dtype()));
}

}  // namespace

Value convolve(const Lowering& node, Value x, Value weights, Conv op, NodeId zero_points) {
  op = read_conv(node, x, weights, op);
  return add_conv(op, channels_last(x), weights, zero_points);
}

Value convolve_padded_with(const Lowering& node, Value x, Value fill, Value weights, NodeId zero_points) {
  Conv op = read_conv(node, x, weights, {});
  x = channels_last(x);
  for (int axis : {1, 2}) {
    WindowAxis& window = op.window[axis - 1];
    Dim before = window.pad_before;
    Dim after = window.pad_after;
    if (window.padding != Padding::Explicit) {
      const Dim total =
          max((window.output_size(x.dims()[axis]) - 1) * window.stride + window.reach() - x.dims()[axis], 0);
      before = floor_div(total + (window.padding == Padding::SameLower ? 1 : 0), 2);
      after = total - before;
    }
    x = x.pad(axis, before, after, fill);
    window = {window.size, window.stride, window.dilation};
  }
  return add_conv(op, x, weights, zero_points);
}

Value pool(const Lowering& node, Value x, Pooling pooling) {
  if (x.rank() < 3) fail(ErrorKind::InvalidModel, "the input has rank {}, but needs 3 or more", x.rank());
  if (pooling == Pooling::Average && node.flag("count_include_pad")) pooling = Pooling::AverageWithPads;
  const Pool op{pooling, read_window(node, x, Shape(x.rank() - 2, 0))};
  return channels_first({x.graph(), x.graph().add(op, {channels_last(x.widened()).id()})}, x.rank())
      .cast(x.dtype());
}

void add_window_lowerings(Lowerings& table) {
  table["Conv"] = lower_conv;
  table["MaxPool"] = [](Lowering& node) { node.output(pool(node, node.input(0), Pooling::Max)); };
  table["AveragePool"] = [](Lowering& node) {
    node.output(pool(node, node.float_input(0), Pooling::Average));
  };
}

}  // namespace nybble::onnx
