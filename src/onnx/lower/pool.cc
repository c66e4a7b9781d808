#include <cfloat>
#include <cmath>

#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

Windows windows_for(const Lowering& node, Value x) {
  if (x.rank() < 3) fail(ErrorKind::InvalidModel, "the input has rank {}, but needs 3 or more", x.rank());
  return read_windows(node, Shape(x.rank() - 2, 0));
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

// For each tap and each window, [taps, windows]: the row-major position that it covers, or -1 in the padding.
Value covered_positions(Graph& graph, const Windows& windows, const Dims& sizes) {
  const int count = static_cast<int>(windows.size());
  Value position = size_scalar(graph, 0);
  for (int i = 0; i < count; ++i) {
    const WindowAxis& window = windows[i];
    const Value tap = iota(graph, window.size).along_axis(i, 2 * count) * size_scalar(graph, window.dilation);
    const Value start = iota(graph, window.output_size(sizes[i])).along_axis(count + i, 2 * count) *
                        size_scalar(graph, window.stride);
    const Value at = start + tap - size_scalar(graph, window.pads(sizes[i]).first);
    const Value size = size_scalar(graph, sizes[i]);
    position = select((at.apply(Min, position) < 0).apply(Or, size.apply(LessOrEqual, at)), at.scalar(-1),
                      position * size + at);
  }
  return position.flatten(count);
}

Value as_lines(Value x) { return x.reshape({x.dims()[0] * x.dims()[1], x.flatten(2).dims()[1]}); }

Value positions_of_maxima(const Lowering& node, Value x, const Dims& output_dims) {
  Graph& graph = node.graph();
  const Dims sizes(x.dims().begin() + 2, x.dims().end());
  const Value covered = covered_positions(graph, windows_for(node, x), sizes);
  const Value lines = as_lines(x.dtype() == DType::F64 ? x : x.cast(DType::F32));
  const double lowest = lines.dtype() == DType::F64 ? -DBL_MAX : -FLT_MAX;  // Still beats the padding.
  const Value winner =
      select(covered < 0, lines.scalar(-HUGE_VAL), lines.gather(1, covered).apply(Max, lowest))
          .reduce(Reduction::ArgMax, {1});
  Value position =
      gather_elements(covered.expand({lines.dims()[0], covered.dims()[0], covered.dims()[1]}), winner, 1);
  if (node.flag("storage_order")) {
    const std::vector<int> axes = axes_between(0, x.rank() - 2);
    const Value column_major = iota(graph, lines.dims()[1])
                                   .reshape({sizes.rbegin(), sizes.rend()})
                                   .transpose({axes.rbegin(), axes.rend()});
    position = column_major.reshape({lines.dims()[1]}).gather(0, position);
  }
  return (position + iota(graph, lines.dims()[0]).along_axis(0, 3) * size_scalar(graph, lines.dims()[1]))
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
  double taps = 1;
  for (size_t i = 0; i < windows.size(); ++i) {
    WindowAxis& window = windows[i];
    taps *= static_cast<double>(window.size);
    if (!window.ceil_mode) continue;
    // Padding out to the last window makes every mean one over the whole window.
    const int64_t size = fixed(node.graph(), x.dims()[2 + i], "the size of a pooled axis");
    window.pad_after = std::max<int64_t>(
        (*window.output_size(size).known() - 1) * window.stride + window.reach() - size - window.pad_before,
        0);
    window.ceil_mode = false;
  }
  const Value mean = slide(Pooling::AverageWithPads, windows, channels_last(x.apply(Abs).apply(Pow, order)));
  node.output(channels_first((mean * taps).apply(Pow, 1 / order)).cast(node.input(0).dtype()));
}

void lower_max_unpool(Lowering& node) {
  const Value x = node.input(0, 3);
  Dims dims = x.dims();
  for (int axis = 2; const WindowAxis& window : windows_for(node, x)) {
    dims[axis] = (dims[axis] - 1) * window.stride + window.size - window.pad_before - window.pad_after;
    ++axis;
  }
  const Dims flat = {product(x.dims())};
  Value y = scatter_elements(zeros(node.graph(), x.dtype(), {product(dims)}), node.input(1).reshape(flat),
                             x.reshape(flat), 0, Combining::Replace)
                .reshape(dims);
  const Dims wanted = node.has(2) ? node.sizes(2) : dims;
  if (wanted.size() != dims.size())
    fail(ErrorKind::InvalidModel, "output_shape has {} sizes for rank {}", wanted.size(), dims.size());
  for (int axis = 0; axis < x.rank(); ++axis) y = y.pad(axis, 0, wanted[axis] - dims[axis], x.scalar(0));
  node.output(y);
}

void lower_col2im(Lowering& node) {
  const Value x = node.input_of_rank(0, 3);
  Dims dims = node.sizes(1);
  const Shape block = node.constant(2).integers();
  if (block.size() != dims.size()) fail(ErrorKind::InvalidModel, "the image and the block differ in rank");
  const Value covered = covered_positions(node.graph(), read_windows(node, block), dims);
  const Dim channels = floor_div(x.dims()[1], covered.dims()[0]);
  const Dim pixels = product(dims);
  const Value columns = x.reshape({x.dims()[0] * channels, product(covered.dims())});
  // What falls in the padding goes to a spare last pixel.
  const Value spare = zeros(node.graph(), x.dtype(), {columns.dims()[0], pixels + 1});
  const Value summed =
      scatter_elements(spare, covered.flatten(0).expand(columns.dims()), columns, 1, Combining::Add);
  dims.insert(dims.begin(), {x.dims()[0], channels});
  node.output(summed.slice(1, 0, pixels).reshape(dims));
}

}  // namespace

Value pool(const Lowering& node, Value x, Pooling pooling) {
  if (pooling == Pooling::Average && node.flag("count_include_pad")) pooling = Pooling::AverageWithPads;
  const Windows windows = windows_for(node, x);
  return channels_first(slide(pooling, windows, channels_last(x.widened()))).cast(x.dtype());
}

void add_pool_lowerings(Lowerings& table) {
  table["MaxPool"] = lower_max_pool;
  table["AveragePool"] = [](Lowering& node) {
    node.output(pool(node, node.float_input(0), Pooling::Average));
  };
  table["LpPool"] = lower_lp_pool;
  table["MaxUnpool"] = lower_max_unpool;
  table["Col2Im"] = lower_col2im;
}

}  // namespace nybble::onnx
