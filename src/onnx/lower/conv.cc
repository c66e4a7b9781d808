// Convolutions become channels-last between two transposes, which the passes cancel.
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxDepthTaps = 256;

}  // namespace

Windows convolution_windows(const Lowering& node, Value x, Value weights) {
  if (x.rank() < 3 || weights.rank() != x.rank()) {
    fail(ErrorKind::InvalidModel, "input and weights have ranks {} and {}, but need the same, of 3 or more",
         x.rank(), weights.rank());
  }
  Shape sizes;
  for (int axis = 2; axis < x.rank(); ++axis)
    sizes.push_back(fixed(x.graph(), weights.dims()[axis], "the kernel's size"));
  const Windows given = read_windows(node, sizes);
  Windows windows = with_auto_pad(node, given);
  for (size_t i = 0; i < sizes.size(); ++i) {
    x.graph().require(Condition::Kind::Equal, sizes[i], windows[i].size,
                      "the weights' size and the kernel's");
    if (given[i].pad_before != windows[i].pad_before || given[i].pad_after != windows[i].pad_after)
      fail(ErrorKind::InvalidModel, "both auto_pad and pads are given");
  }
  return windows;
}

int64_t groups_of(const Lowering& node) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) fail(ErrorKind::InvalidModel, "group is {}, but must be positive", groups);
  return groups;
}

// Beyond two axes, it is a sum of convolutions over one axis less.
Value slide(Conv op, std::span<const WindowAxis> windows, Value x, Value weights, NodeId zero_points) {
  if (windows.size() <= 2) {
    op.window = as_plane(windows);
    std::vector<NodeId> operands = {as_plane(x).id(), as_plane(weights).id()};
    operands.resize(kGemmOperandCount, kAbsent);
    operands[kGemmZeroPoints] = zero_points;
    const Value y(x.graph(), x.graph().add(op, operands));
    return windows.size() == 2 ? y : y.pick(1, 0);
  }
  const WindowAxis& depth = windows[0];
  if (const int64_t taps = fixed(x.graph(), product(std::span(weights.dims()).subspan(1, windows.size() - 2)),
                                 "the kernel's size");
      taps > kMaxDepthTaps)
    fail(ErrorKind::Unsupported, "a kernel {} deep is over the limit of {}", taps, kMaxDepthTaps);
  const Dims& dims = x.dims();
  const Dim layers = depth.output_size(dims[1]);
  const auto [before, after] = depth.pads(dims[1]);
  const Value padded = x.pad(1, before, after, x.scalar(op.input_zero_point));
  Dims merged(dims.begin() + 1, dims.end());
  merged[0] = dims[0] * layers;
  auto term = [&](int64_t tap) {
    const Value planes = padded.slice(1, tap * depth.dilation, layers, depth.stride).reshape(merged);
    return slide(op, windows.subspan(1), planes, weights.pick(1, tap), zero_points);
  };
  Value sum = term(0);
  for (int64_t tap = 1; tap < depth.size; ++tap) sum = sum + term(tap);
  Dims result = {dims[0], layers};
  result.insert(result.end(), sum.dims().begin() + 1, sum.dims().end());
  return sum.reshape(result);
}

void output_with_bias(Lowering& node, Value y) {
  node.output(
      (node.has(2) ? y + node.input(2).widened().along_axis(1, y.rank()) : y).cast(node.input(0).dtype()));
}

Value convolve(const Lowering& node, Value x, Value weights, Conv op, NodeId zero_points) {
  op.groups = groups_of(node);
  const Windows windows = convolution_windows(node, x, weights);
  return channels_first(slide(op, windows, channels_last(x), channels_last(weights), zero_points));
}

Value convolve_padded_with(const Lowering& node, Value x, Value fill, Value weights, NodeId zero_points) {
  Windows windows = convolution_windows(node, x, weights);
  x = channels_last(x);
  for (int axis = 1; WindowAxis& window : windows) {
    const auto [before, after] = window.pads(x.dims()[axis]);
    x = x.pad(axis++, before, after, fill);
    window = {window.size, window.stride, window.dilation};
  }
  return channels_first(slide({.groups = groups_of(node)}, windows, x, channels_last(weights), zero_points));
}

void add_conv_lowerings(Lowerings& table) {
  table["Conv"] = [](Lowering& node) {
    const Value x = node.float_input(0).widened();
    output_with_bias(node, convolve(node, x, node.float_input(1).cast(x.dtype())));
  };
}

}  // namespace nybble::onnx
