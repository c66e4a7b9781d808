// Operators that pad and crop.
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// Negative amounts crop.
Value crop(Value x, int axis, const Dim& before, const Dim& after) {
  const Dim kept = x.dims()[axis] + min(before, 0) + min(after, 0);
  x.graph().require(Condition::Kind::AtMost, 0, kept, "the size left after cropping");
  return x.slice(axis, max(before * -1, 0), kept);
}

void lower_center_crop_pad(Lowering& node) {
  Value x = node.input(0);
  const Dims sizes = node.sizes(1);
  const std::vector<int> axes = node.attribute("axes") != nullptr
                                    ? checked_axes(node.integers("axes"), x.rank())
                                    : axes_between(0, x.rank());
  if (sizes.size() != axes.size())
    fail(ErrorKind::InvalidModel, "{} sizes are given for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim excess = max(x.dims()[axes[i]] - sizes[i], 0);
    const Dim lack = max(sizes[i] - x.dims()[axes[i]], 0);
    x = crop(x, axes[i], floor_div(excess, 2) * -1, floor_div(excess, 2) - excess)
            .pad(axes[i], floor_div(lack, 2), lack - floor_div(lack, 2), x.scalar(0));
  }
  node.output(x);
}

// The slices from `start` on, which lie outside the axis.
Value margin_of(Value x, int axis, const Dim& start, const Dim& count, const std::string& mode) {
  Graph& graph = x.graph();
  const Value position = iota(graph, count) + size_scalar(graph, start);
  const Value last = size_scalar(graph, x.dims()[axis] - 1);
  if (mode == "edge") return x.gather(axis, position.apply(Max, 0).apply(Min, last));
  if (mode == "wrap") return x.gather(axis, position.apply(Remainder, last + 1));
  return x.gather(axis, last - (position.apply(Abs).apply(Remainder, last * 2) - last).apply(Abs));
}

// Cropping one end may take the whole input, and go on into the other end's margin.
Value pad_with(Value fill, Value x, int axis, const Dim& before, const Dim& after) {
  const Dim total = x.dims()[axis] + before + after;
  x.graph().require(Condition::Kind::AtMost, 0, total, "the size left after cropping");
  const Dim kept = max(x.dims()[axis] + min(before, 0) + min(after, 0), 0);
  const Dim front = min(max(before, 0), total);
  return x.slice(axis, min(max(before * -1, 0), x.dims()[axis]), kept)
      .pad(axis, front, total - kept - front, fill);
}

void lower_pad(Lowering& node) {
  Value x = node.input(0);
  const Dims pads = node.opset() >= 11 ? node.sizes(1) : to_dims(node.integers("pads"));
  const std::vector<int> axes =
      node.has(3) ? checked_axes(node.axes(3), x.rank()) : axes_between(0, x.rank());
  if (pads.size() != 2 * axes.size())
    fail(ErrorKind::InvalidModel, "{} pads are given for {} axes", pads.size(), axes.size());
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Value fill = node.has(2) && product(node.input(2).dims()) != 0 ? node.input(2).reshape({})
                                                                       : x.scalar(node.real("value", 0));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    if (mode == "constant") {
      x = pad_with(fill, x, axes[i], before, after);
      continue;
    }
    x = crop(x, axes[i], before, after);
    x = concat({margin_of(x, axes[i], max(before, 0) * -1, max(before, 0), mode), x,
                margin_of(x, axes[i], x.dims()[axes[i]], max(after, 0), mode)},
               axes[i]);
  }
  node.output(x);
}

}  // namespace

void add_pad_lowerings(Lowerings& table) {
  table["CenterCropPad"] = lower_center_crop_pad;
  table["Pad"] = lower_pad;
}

}  // namespace nybble::onnx
