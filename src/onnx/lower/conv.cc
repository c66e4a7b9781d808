// Convolutions become channels-last between two transposes, which the passes cancel.
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxDepthTaps = 256;

Windows windows_for(const Lowering& node, Value x, Value weights) {
  if (x.rank() < 3 || x.rank() > 5 || weights.rank() != x.rank()) {
    fail(ErrorKind::InvalidModel, "input and weights have ranks {} and {}, but need the same, from 3 to 5",
         x.rank(), weights.rank());
  }
  Shape sizes;
  for (int axis = 2; axis < x.rank(); ++axis)
    sizes.push_back(fixed(x.graph(), weights.dims()[axis], "the kernel's size"));
  Windows windows = read_windows(node, sizes);
  for (size_t i = 0; i < sizes.size(); ++i) {
    x.graph().require(Condition::Kind::Equal, sizes[i], windows[i].size,
                      "the weights' size and the kernel's");
    windows[i].ceil_mode = false;
  }
  return windows;
}

int64_t groups_of(const Lowering& node) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) fail(ErrorKind::InvalidModel, "group is {}, but must be positive", groups);
  return groups;
}

// Input, weights and result are channels-last. A 3-D convolution is a sum of 2-D ones.
Value slide(Conv op, std::span<const WindowAxis> windows, Value x, Value weights,
            NodeId zero_points = kAbsent) {
  if (windows.size() <= 2) {
    op.window = as_plane(windows);
    std::vector<NodeId> operands = {as_plane(x).id(), as_plane(weights).id()};
    operands.resize(kGemmOperandCount, kAbsent);
    operands[kGemmZeroPoints] = zero_points;
    const Value y(x.graph(), x.graph().add(op, operands));
    return windows.size() == 2 ? y : y.pick(1, 0);
  }
  const WindowAxis& depth = windows[0];
  if (depth.size > kMaxDepthTaps)
    fail(ErrorKind::Unsupported, "a kernel {} deep is over the limit of {}", depth.size, kMaxDepthTaps);
  const Dims& dims = x.dims();
  const Dim layers = depth.output_size(dims[1]);
  const auto [before, after] = depth.pads(dims[1]);
  const Value padded = x.pad(1, before, after, x.scalar(op.input_zero_point));
  auto term = [&](int64_t tap) {
    const Value planes = padded.slice(1, tap * depth.dilation, layers, depth.stride)
                             .reshape({dims[0] * layers, dims[2], dims[3], dims[4]});
    return slide(op, windows.subspan(1), planes, weights.pick(1, tap), zero_points);
  };
  Value sum = term(0);
  for (int64_t tap = 1; tap < depth.size; ++tap) sum = sum + term(tap);
  return sum.reshape({dims[0], layers, sum.dims()[1], sum.dims()[2], sum.dims()[3]});
}

void output_with_bias(Lowering& node, Value y) {
  node.output(
      (node.has(2) ? y + node.input(2).widened().along_axis(1, y.rank()) : y).cast(node.input(0).dtype()));
}

// Splits `axis`, of the kernel's size, into taps in reverse order and the `stride` phases of each.
Value split_into_phases(Value weights, int axis, const WindowAxis& window, int64_t taps) {
  const Value zero = weights.scalar(0);
  Dims dims = weights.dims();
  dims[axis] = window.size * window.dilation;
  const Value dilated = weights.unsqueeze(axis + 1)
                            .pad(axis + 1, 0, window.dilation - 1, zero)
                            .reshape(dims)
                            .slice(axis, 0, window.reach());
  dims[axis] = window.stride;
  dims.insert(dims.begin() + axis, taps);
  return dilated.pad(axis, 0, taps * window.stride - window.reach(), zero).reshape(dims).reversed(axis);
}

// Outputs that are equal modulo the stride see the same weights. So each such phase is a plain
// convolution's own set of channels, which multiplies no inserted zeros, and they interleave afterwards.
void lower_conv_transpose(Lowering& node) {
  const Value x = node.float_input(0).widened();
  const Value given = node.float_input(1).cast(x.dtype());
  const Windows windows = windows_for(node, x, given);
  const int count = static_cast<int>(windows.size());
  const int64_t groups = groups_of(node);
  const Dim inputs = floor_div(given.dims()[0], groups);
  const Dim outputs = given.dims()[1];

  Dims dims = given.dims();
  dims[0] = inputs;
  dims.insert(dims.begin(), groups);
  Value weights = given.reshape(dims);  // Becomes [groups, inputs, outputs, (taps, phases)...].
  Windows plain;
  Dim phases = 1;
  for (int i = 0; i < count; ++i) {
    const int64_t taps = (windows[i].reach() + windows[i].stride - 1) / windows[i].stride;
    weights = split_into_phases(weights, 3 + 2 * i, windows[i], taps);
    plain.push_back({taps, 1, 1, taps - 1, taps - 1});
    phases = phases * windows[i].stride;
  }
  std::vector<int> order = {0};
  dims = {phases * groups * outputs};
  for (int i = 0; i < count; ++i) order.push_back(4 + 2 * i);
  order.push_back(2);
  for (int i = 0; i < count; ++i) {
    order.push_back(3 + 2 * i);
    dims.emplace_back(plain[i].size);
  }
  order.push_back(1);
  dims.push_back(inputs);
  const Value by_phase =
      slide({.groups = groups}, plain, channels_last(x), weights.transpose(order).reshape(dims));

  // From [batch, positions..., groups, phases..., outputs] to [batch, (position, phase)..., groups, outputs].
  dims = by_phase.dims();
  dims.back() = groups;
  Dims merged = {dims[0]};
  order = {0};
  for (int i = 0; i < count; ++i) {
    dims.emplace_back(windows[i].stride);
    merged.push_back(dims[1 + i] * windows[i].stride);
    order.insert(order.end(), {1 + i, count + 2 + i});
  }
  dims.push_back(outputs);
  merged.push_back(outputs * groups);
  order.insert(order.end(), {count + 1, 2 * count + 2});
  Value y = by_phase.reshape(dims).transpose(order).reshape(merged);

  const Shape extra = per_axis(node, "output_padding", Shape(count, 0), 0);
  const Shape wanted = node.integers("output_shape");
  if (!wanted.empty() && std::ssize(wanted) < count)
    fail(ErrorKind::InvalidModel, "output_shape has too few sizes");
  for (int i = 0; i < count; ++i) {
    const WindowAxis& window = windows[i];
    const Dim whole = (x.dims()[2 + i] - 1) * window.stride + window.reach() + extra[i];
    Dim before = window.pad_before;
    Dim size = whole - window.pad_before - window.pad_after;
    if (!wanted.empty() || window.padding != Padding::Explicit) {
      size = wanted.empty() ? x.dims()[2 + i] * window.stride : wanted.end()[i - count];
      before = floor_div(max(whole - size, 0) + (window.padding == Padding::SameUpper ? 0 : 1), 2);
    }
    y = y.pad(1 + i, 0, max(before + size - y.dims()[1 + i], 0), y.scalar(0)).slice(1 + i, before, size);
  }
  output_with_bias(node, channels_first(y));
}

}  // namespace

Value convolve(const Lowering& node, Value x, Value weights, Conv op, NodeId zero_points) {
  op.groups = groups_of(node);
  const Windows windows = windows_for(node, x, weights);
  return channels_first(slide(op, windows, channels_last(x), channels_last(weights), zero_points));
}

Value convolve_padded_with(const Lowering& node, Value x, Value fill, Value weights, NodeId zero_points) {
  Windows windows = windows_for(node, x, weights);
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
  table["ConvTranspose"] = lower_conv_transpose;
}

}  // namespace nybble::onnx
