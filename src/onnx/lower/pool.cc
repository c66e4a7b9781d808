#include <algorithm>
#include <utility>

#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

Windows windows_for(const Lowering& node, Value x) {
  if (x.rank() < 3) fail(ErrorKind::InvalidModel, "the input has rank {}, but needs 3 or more", x.rank());
  Windows windows = with_auto_pad(node, read_windows(node, Shape(x.rank() - 2, 0)));
  for (WindowAxis& window : windows)
    window.ceil_mode = node.flag("ceil_mode") && window.padding == Padding::Explicit;
  return windows;
}

// Padding out to the last window makes every mean one over the whole window.
void pad_to_whole_windows(Windows& windows, Value x) {
  for (size_t i = 0; i < windows.size(); ++i) {
    WindowAxis& window = windows[i];
    if (!window.ceil_mode) continue;
    const int64_t size = fixed(x.graph(), x.dims()[2 + i], "the size of a pooled axis");
    window.pad_after = std::max<int64_t>(
        (*window.output_size(size).known() - 1) * window.stride + window.reach() - size - window.pad_before,
        0);
    window.ceil_mode = false;
  }
}

// Channels-last. Beyond two axes, the leading one is pooled apart from the rest.
Value slide(Pooling pooling, std::span<const WindowAxis> windows, Value x) {
  if (windows.size() <= 2) {
    const Value y(x.graph(), x.graph().add(Pool{pooling, as_plane(windows)}, {as_plane(x).id()}));
    return windows.size() == 2 ? y : y.pick(1, 0);
  }
  Dims layers(x.dims().begin() + 1, x.dims().end());
  layers[0] = layers[0] * x.dims()[0];
  const Value inner = slide(pooling, windows.subspan(1), x.reshape(layers));
  const Value outer =
      slide(pooling, windows.first(1), inner.reshape({x.dims()[0], x.dims()[1], inner.flatten(1).dims()[1]}));
  Dims dims = inner.dims();
  dims[0] = outer.dims()[1];
  dims.insert(dims.begin(), x.dims()[0]);
  return outer.reshape(dims);
}

// For planes [P, sizes...], the int32 row-major position in its plane of each window's maximum.
Value positions_in_planes(std::span<const WindowAxis> windows, Value planes) {
  Graph& graph = planes.graph();
  if (windows.size() <= 2) {
    const Value x = windows.size() == 2 ? planes : planes.unsqueeze(1);
    const Value positions(graph, graph.add(PoolArgMax{as_plane(windows)}, {x.id()}));
    return windows.size() == 2 ? positions : positions.pick(1, 0);
  }
  // First within each layer, and then among the layers' winners.
  const Dim count = planes.dims()[0], depth = planes.dims()[1];
  Dims dims(planes.dims().begin() + 1, planes.dims().end());
  dims[0] = count * depth;
  const Value layers = planes.reshape(dims);
  const Value inner = positions_in_planes(windows.subspan(1), layers);
  const Dim places = inner.flatten(1).dims()[1];
  const Value winners =
      gather_elements(layers.flatten(1), inner.flatten(1), 1).reshape({count, depth, places});
  const Value outer = positions_in_planes(Windows{windows[0], {}}, winners);
  auto number = [&](const Dim& size) { return size_scalar(graph, size).cast(DType::I32); };
  dims = inner.dims();
  dims[0] = outer.dims()[1];
  dims.insert(dims.begin(), count);
  return (outer.flatten(1) / number(places) * number(layers.flatten(1).dims()[1]) +
          gather_elements(inner.reshape({count, depth * places}), outer.flatten(1), 1))
      .reshape(dims);
}

Value positions_of_maxima(const Lowering& node, Value x, const Dims& output_dims) {
  Graph& graph = node.graph();
  Dims dims(x.dims().begin() + 1, x.dims().end());
  dims[0] = x.dims()[0] * x.dims()[1];
  const Dim plane = x.flatten(2).dims()[1];
  graph.require(Condition::Kind::AtMost, plane, INT32_MAX, "the limit on the pixels of a channel");
  const Value planes = (x.dtype() == DType::F64 ? x : x.cast(DType::F32)).reshape(dims);
  Value position = positions_in_planes(windows_for(node, x), planes).cast(DType::I64);
  if (node.flag("storage_order")) {
    Value rest = std::exchange(position, position.scalar(0));
    for (int axis = x.rank(); axis-- > 2;) {
      const Value size = size_scalar(graph, x.dims()[axis]);
      position = position * size + rest.apply(Remainder, size);
      rest = rest / size;
    }
  }
  return (position + iota(graph, dims[0]).along_axis(0, position.rank()) * size_scalar(graph, plane))
      .reshape(output_dims);
}

void lower_max_pool(Lowering& node) {
  const Value y = pool(node, node.input(0), Pooling::Max);
  node.output(y);
  node.ignore({"storage_order"});  // Unless the indices are wanted.
  if (node.wants(1)) node.output(1, positions_of_maxima(node, node.input(0), y.dims()));
}

void lower_lp_pool(Lowering& node) {
  const Value x = node.float_input(0).widened();
  const auto order = static_cast<double>(node.integer("p", 2));
  Windows windows = windows_for(node, x);
  pad_to_whole_windows(windows, x);
  double taps = 1;
  for (const WindowAxis& window : windows) taps *= static_cast<double>(window.size);
  const Value mean = slide(Pooling::AverageWithPads, windows, channels_last(x.apply(Abs).apply(Pow, order)));
  node.output(channels_first((mean * taps).apply(Pow, 1 / order)).cast(node.input(0).dtype()));
}

void lower_max_unpool(Lowering& node) {
  const Value x = node.input(0, 3);
  Dims dims = x.dims();
  for (int axis = 2; const WindowAxis& window : read_windows(node, Shape(x.rank() - 2, 0))) {
    dims[axis] = (dims[axis] - 1) * window.stride + window.reach() - window.pad_before - window.pad_after;
    ++axis;
  }
  if (node.has(2)) dims = node.sizes(2);
  if (std::ssize(dims) != x.rank())
    fail(ErrorKind::InvalidModel, "output_shape has {} sizes for rank {}", dims.size(), x.rank());
  const Dims flat = {product(x.dims())};
  const Value indices = node.input(1).reshape(flat);
  node.output(scatter_elements(zeros(node.graph(), x.dtype(), {product(dims)}),
                               checked(indices, indices < 0, "an index is negative"), x.reshape(flat), 0,
                               Combining::Replace)
                  .reshape(dims));
}

// An axis at a time, each pair of a tap and a window adds its slice to the position that it covers.
void lower_col2im(Lowering& node) {
  Graph& graph = node.graph();
  const Value given = node.input_of_rank(0, 3);
  const Dims sizes = node.sizes(1);
  const Shape block = node.constant(2).integers();
  if (block.size() != sizes.size()) fail(ErrorKind::InvalidModel, "the image and the block differ in rank");
  const Windows windows = read_windows(node, block);
  Dims dims = {given.dims()[0], floor_div(given.dims()[1], element_count(block))};
  for (const WindowAxis& window : windows) dims.emplace_back(window.size);
  for (size_t i = 0; i < sizes.size(); ++i) dims.push_back(windows[i].output_size(sizes[i]));
  Value x = given.reshape(dims).widened();  // [batch, channels, taps..., windows..., finished axes...]
  for (size_t i = 0; i < sizes.size(); ++i) {
    const WindowAxis& window = windows[i];
    const Value slices = x.move_axis(2, 0).move_axis(static_cast<int>(2 + sizes.size() - i), 1);
    const Value positions = iota(graph, window.size).along_axis(0, 2) * size_scalar(graph, window.dilation) +
                            iota(graph, slices.dims()[1]) * size_scalar(graph, window.stride);
    dims.assign(slices.dims().begin() + 1, slices.dims().end());
    dims[0] = sizes[i] + window.pad_before + window.pad_after;
    const NodeId sums =
        graph.add(Scatter{Combining::Add}, {zeros(graph, x.dtype(), dims).flatten(1).id(),
                                            positions.along_axis(0, 1).id(), slices.flatten(2).id()});
    x = Value(graph, sums)
            .reshape(dims)
            .slice(0, window.pad_before, sizes[i])
            .move_axis(0, slices.rank() - 2);
  }
  node.output(x.cast(given.dtype()));
}

}  // namespace

Value pool(const Lowering& node, Value x, Pooling pooling) {
  if (pooling == Pooling::Average && node.flag("count_include_pad")) pooling = Pooling::AverageWithPads;
  Windows windows = windows_for(node, x);
  // What ceil_mode adds counts as padding in ONNX's case, whose window is dilated. In PyTorch, which has
  // no such windows, it does not.
  if (pooling == Pooling::AverageWithPads &&
      std::ranges::max(windows, {}, &WindowAxis::dilation).dilation > 1)
    pad_to_whole_windows(windows, x);
  return channels_first(slide(pooling, windows, channels_last(x.widened()))).cast(x.dtype());
}

void add_pool_lowerings(Lowerings& table) {
  table["MaxPool"] = lower_max_pool;
  table["AveragePool"] = [](Lowering& node) {
    node.output(pool(node, node.float_input(0), Pooling::Average));
  };
  table["com.microsoft.NhwcMaxPool"] = [](Lowering& node) {
    node.output(channels_last(pool(node, channels_first(node.input(0, 3)), Pooling::Max)));
  };
  table["LpPool"] = lower_lp_pool;
  table["MaxUnpool"] = lower_max_unpool;
  table["Col2Im"] = lower_col2im;
}

}  // namespace nybble::onnx
