// Operators that sample an image at positions which the data decides.
#include <array>

#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxSamplingRatio = 128;

// The two neighbours of `position`. One that is outside the image has no weight.
std::array<Tap, 2> neighbours(Value position, const Dim& size) {
  const Value last = size_scalar(position.graph(), size - 1).cast(position.dtype());
  auto tap = [&](Value at, Value weight) {
    const Value inside = select(at.apply(Equal, at), at, at.scalar(0)).apply(Min, last).apply(Max, 0);
    return Tap{inside.cast(DType::I64), select(inside.apply(Equal, at), weight, weight.scalar(0))};
  };
  const Value low = position.apply(Floor);
  return {tap(low, low + 1 - position), tap(low + 1, position - low)};
}

void lower_roi_align(Lowering& node) {
  Graph& graph = node.graph();
  const Value x = node.input_of_rank(0, 4).cast(node.float_input(0).widened().dtype());
  const Value boxes = node.input_of_rank(1, 2).cast(x.dtype());
  const Value given = node.input(2).cast(DType::I64).reshape({boxes.dims()[0]});
  const Value images =
      checked(given, (given < 0).apply(Or, size_scalar(graph, x.dims()[0]).apply(LessOrEqual, given)),
              "an image's index is out of range");
  const RoiAlign op{
      .bins = {per_axis(node, "output_height", {1}, 1)[0], per_axis(node, "output_width", {1}, 1)[0]},
      .samples = std::max<int64_t>(node.integer("sampling_ratio", 0), 0),
      .scale = node.real("spatial_scale", 1),
      .centred =
          (node.opset() >= 16 || node.attribute("coordinate_transformation_mode") != nullptr) &&
          node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel",
      .largest = node.choice("mode", {"avg", "max"}) == "max"};
  if (op.samples > kMaxSamplingRatio)
    fail(ErrorKind::Unsupported, "sampling_ratio is {}, over the limit of {}", op.samples, kMaxSamplingRatio);
  const Value y(graph, graph.add(op, {channels_last(x).id(), boxes.id(), images.cast(DType::I32).id()}));
  node.output(y.cast(node.input(0).dtype()));
}

// Gathers each window's displaced pixels side by side, which leaves a 1x1 convolution.
void lower_deform_conv(Lowering& node) {
  Graph& graph = node.graph();
  if (node.float_input(0).rank() != 4) fail(ErrorKind::Unsupported, "only two spatial axes are supported");
  const Value x = node.input(0).widened();
  const Value weights = node.input_of_rank(1, 4).cast(x.dtype());
  const Windows windows = read_windows(node, {fixed(graph, weights.dims()[2], "the kernel's size"),
                                              fixed(graph, weights.dims()[3], "the kernel's size")});
  const int64_t groups = per_axis(node, "group", {1}, 1)[0];
  const int64_t sets = per_axis(node, "offset_group", {1}, 1)[0];
  const Dim &batch = x.dims()[0], &channels = x.dims()[1];
  const Dim height = windows[0].output_size(x.dims()[2]);
  const Dim width = windows[1].output_size(x.dims()[3]);
  // Positions are [batch, height, width, kernel height, kernel width, sets].
  auto by_position = [&](size_t i, int parts, int part) {
    const Dims dims = {batch, sets, windows[0].size, windows[1].size, parts, height, width};
    return node.input_of_rank(i, 4).cast(x.dtype()).reshape(dims).pick(4, part).transpose({0, 4, 5, 2, 3, 1});
  };
  auto taps_along = [&](int axis) {
    const WindowAxis& window = windows[axis];
    const Value regular =
        iota(graph, axis == 0 ? height : width).along_axis(1 + axis, 6) * size_scalar(graph, window.stride) +
        iota(graph, window.size).along_axis(3 + axis, 6) * size_scalar(graph, window.dilation) -
        size_scalar(graph, window.pad_before);
    return neighbours(regular.cast(x.dtype()) + by_position(2, 2, axis), x.dims()[2 + axis]);
  };
  const Value pieces =
      channels_last(x).reshape({batch * x.dims()[2] * x.dims()[3] * sets, floor_div(channels, sets)});
  const Value first_row = iota(graph, batch).along_axis(0, 6) * size_scalar(graph, x.dims()[2]);
  const auto columns = taps_along(1);
  std::optional<Value> sampled;
  for (const Tap& row : taps_along(0)) {
    for (const Tap& column : columns) {
      const Value pixel = (first_row + row.index) * size_scalar(graph, x.dims()[3]) + column.index;
      const Value weight =
          node.has(4) ? row.weight * column.weight * by_position(4, 1, 0) : row.weight * column.weight;
      const Value term = weighted(pieces.gather(0, pixel * size_scalar(graph, sets) + iota(graph, sets)),
                                  weight.unsqueeze(6));
      sampled = sampled ? *sampled + term : term;
    }
  }
  const Dim taps = Dim(windows[0].size) * windows[1].size;
  const Value patches = sampled->reshape({batch, height, width, taps, groups, floor_div(channels, groups)})
                            .move_axis(4, 3)
                            .reshape({batch, height, width, taps * channels});
  const Value flat = channels_last(weights).reshape({weights.dims()[0], 1, 1, taps * weights.dims()[1]});
  const Value y(graph, add_gemm(graph, Conv{.groups = groups}, patches.id(), flat.id()));
  node.output(channels_first(node.has(3) ? y + node.input_of_rank(3, 1).cast(y.dtype()) : y)
                  .cast(node.input(0).dtype()));
}

}  // namespace

void add_sampling_lowerings(Lowerings& table) {
  table["RoiAlign"] = lower_roi_align;
  table["DeformConv"] = lower_deform_conv;
}

}  // namespace nybble::onnx
