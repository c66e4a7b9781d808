// Operators that sample an image at positions which the data decides, as gathers of whole pixels.
#include <array>

#include "ir/size_folding.h"
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxSeparateSamples = 4;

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

// For the bins of each region along one axis, each of the form [regions, bins, samples]. A few samples
// get taps of their own, which keeps the gathered tensors small.
std::vector<Tap> region_taps(const Lowering& node, Value start, Value end, int64_t bins, const Dim& size) {
  Graph& graph = node.graph();
  const bool centred =
      (node.opset() >= 16 || node.attribute("coordinate_transformation_mode") != nullptr) &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  auto scaled = [&](Value x) {
    return x.along_axis(0, 3) * node.real("spatial_scale", 1) - (centred ? 0.5 : 0);
  };
  const Value extent = scaled(end) - scaled(start);
  const Value bin = (centred ? extent : extent.apply(Max, 1)) / static_cast<double>(bins);
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const Value count = ratio > 0 ? bin.scalar(static_cast<double>(ratio)) : bin.apply(Ceil);

  std::vector<Value> samples;
  if (ratio <= 0) {
    const Value most = count.pad(0, 0, 1, count.scalar(1)).reduce(Reduction::Max, {0}).cast(DType::I64);
    samples = {iota(graph, max(elements_as_dims(graph, most.id())[0], 1)).cast(bin.dtype())};
  } else if (ratio > kMaxSeparateSamples) {
    samples = {iota(graph, ratio).cast(bin.dtype())};
  } else {
    for (int64_t i = 0; i < ratio; ++i) samples.push_back(bin.scalar(static_cast<double>(i)));
  }
  const bool averages = node.string("mode", "avg") == "avg";
  const Value length = size_scalar(graph, size).cast(bin.dtype());
  std::vector<Tap> taps;
  for (const Value& given : samples) {
    // A region that has fewer samples than others repeats its last, which changes no maximum.
    const Value sample = averages ? given : given.apply(Min, (count - 1).apply(Max, 0));
    const Value position = scaled(start) + iota(graph, bins).cast(bin.dtype()).along_axis(1, 3) * bin +
                           (sample + 0.5) * bin / count.apply(Max, 1);
    const Value counts = (sample < count).apply(And, (position < -1).apply(Or, length < position).apply(Not));
    const Value share = select(counts, averages ? bin.scalar(1) / count : bin.scalar(1), bin.scalar(0));
    for (const Tap& tap : neighbours(position.apply(Max, 0).apply(Min, length - 1), size))
      taps.push_back({tap.index, tap.weight * share});
  }
  return taps;
}

void lower_roi_align(Lowering& node) {
  Graph& graph = node.graph();
  const Value x = node.input_of_rank(0, 4).cast(node.float_input(0).widened().dtype());
  const Value boxes = node.input_of_rank(1, 2).cast(x.dtype());
  const Dim& regions = boxes.dims()[0];
  graph.require(Condition::Kind::Equal, boxes.dims()[1], 4, "the numbers of coordinates given and needed");
  const std::string mode = node.choice("mode", {"avg", "max"});
  const int64_t height = per_axis(node, "output_height", {1}, 1)[0];
  const int64_t width = per_axis(node, "output_width", {1}, 1)[0];

  // Terms are [regions, height, width, samples, samples, channels].
  const Value pixels = channels_last(x).flatten(3);
  const Value first_row =
      node.input(2).cast(DType::I64).reshape({regions, 1, 1}) * size_scalar(graph, x.dims()[2]);
  auto down = [](Value y) { return y.unsqueeze(2).unsqueeze(4); };
  auto across = [](Value y) { return y.unsqueeze(1).unsqueeze(3); };
  const auto columns = region_taps(node, boxes.pick(1, 0), boxes.pick(1, 2), width, x.dims()[3]);
  std::optional<Value> total;
  for (const Tap& row : region_taps(node, boxes.pick(1, 1), boxes.pick(1, 3), height, x.dims()[2])) {
    for (const Tap& column : columns) {
      const Value index =
          down(first_row + row.index) * size_scalar(graph, x.dims()[3]) + across(column.index);
      const Value term = pixels.gather(0, index) * (down(row.weight) * across(column.weight)).unsqueeze(5);
      total = total ? total->apply(mode == "avg" ? Add : Max, term) : term;
    }
  }
  if (total->dims()[3] != 1 || total->dims()[4] != 1)
    total = total->reduce(mode == "avg" ? Reduction::Sum : Reduction::Max, {3, 4});
  node.output(
      channels_first(total->reshape({regions, height, width, x.dims()[1]})).cast(node.input(0).dtype()));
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
      const Value term =
          pieces.gather(0, pixel * size_scalar(graph, sets) + iota(graph, sets)) * weight.unsqueeze(6);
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
