// Resampling as gathers and interpolations. For Resize, positions and weights depend only on shapes.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/size_folding.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxTaps = 512;

Value real_size(Graph& graph, const Dim& size, DType dtype = DType::F64) {
  return size_scalar(graph, size).cast(dtype);
}

// The weight of a sample at `distance`. Without `cubic`, the triangle.
Value kernel_weight(Value distance, std::optional<double> cubic) {
  const Value d = distance.apply(Abs);
  if (!cubic) return (d.scalar(1) - d).apply(Max, 0);
  const double a = *cubic;
  const Value outer = (((d - 5) * d + 8) * d - 4) * a;
  return select(d < 1, (d * (a + 2) - (a + 3)) * d * d + 1, select(d < 2, outer, d.scalar(0)));
}

// The scale is a fraction, so that positions that should be whole are.
struct AxisResize {
  int axis;
  Dim size;
  Value numerator, denominator;
};

std::vector<AxisResize> by_sizes(const Lowering& node, Value x, const std::vector<int>& axes) {
  Graph& graph = node.graph();
  const Dims sizes = node.sizes(3);
  if (sizes.size() != axes.size())
    fail(ErrorKind::InvalidModel, "{} sizes are given for {} axes", sizes.size(), axes.size());
  std::vector<AxisResize> resizes;
  for (size_t i = 0; i < axes.size(); ++i)
    resizes.push_back({axes[i], sizes[i], real_size(graph, sizes[i]), real_size(graph, x.dims()[axes[i]])});
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || resizes.empty()) return resizes;
  Value scale = resizes[0].numerator / resizes[0].denominator;
  for (const AxisResize& resize : resizes)
    scale = scale.apply(policy == "not_larger" ? Min : Max, resize.numerator / resize.denominator);
  for (AxisResize& resize : resizes) {
    resize = {resize.axis,
              elements_as_dims(graph, (scale * resize.denominator + 0.5).cast(DType::I64).id())[0], scale,
              scale.scalar(1)};
  }
  return resizes;
}

std::vector<AxisResize> by_scales(Value x, Value scales, const std::vector<int>& axes) {
  Graph& graph = x.graph();
  scales = scales.cast(DType::F32).reshape({std::ssize(axes)});
  std::vector<AxisResize> resizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value scale = scales.pick(0, static_cast<int64_t>(i));
    const Dim& before = x.dims()[axes[i]];
    const double known = scale.is_constant() ? scale.constant("a scale").real(0) : 0.5;
    if (!(known > 0 && known < 1e9)) fail(ErrorKind::InvalidModel, "a scale is {}", known);
    const Dim size =
        known == std::floor(known)
            ? before * static_cast<int64_t>(known)
            : elements_as_dims(graph,
                               (real_size(graph, before, DType::F32) * scale).cast(DType::I64).id())[0];
    resizes.push_back({axes[i], size, scale.cast(DType::F64), real_size(graph, 1)});
  }
  return resizes;
}

// Where in the input each output lies. `region` holds the start and end for cropping.
Value source_positions(const std::string& mode, const AxisResize& resize, const Dim& input_size,
                       const std::vector<Value>& region) {
  Graph& graph = resize.numerator.graph();
  const Value index = iota(graph, resize.size).cast(DType::F64);
  const Value length = real_size(graph, input_size);
  const Value output_length = real_size(graph, resize.size);
  // The standard's cases spread a shrunk axis over its unrounded length. Enlarging follows the runtimes.
  const Value scaled_length = select(resize.numerator < resize.denominator,
                                     length * resize.numerator / resize.denominator, output_length);
  auto unscale = [&](Value position) { return position * resize.denominator / resize.numerator; };
  auto unless_single = [&](Value position, Value single) {
    return select(output_length.apply(Equal, 1), single, position);
  };
  const Value centred = unscale(index + 0.5) - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "asymmetric") return unscale(index);
  if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mode == "pytorch_half_pixel") return unless_single(centred, index.scalar(0));
  if (mode == "half_pixel_symmetric") return centred + (length - unscale(output_length)) / 2;
  const Value spread = index * (length - 1) / (scaled_length - 1);
  if (mode == "align_corners") return unless_single(spread, index.scalar(0));
  if (mode != "tf_crop_and_resize" || region.empty())
    fail(ErrorKind::InvalidModel, "'{}' is not a coordinate mode that fits the inputs", mode);
  return unless_single(spread, (length - 1) / 2) * (region[1] - region[0]) + region[0] * (length - 1);
}

Value nearest_position(const Lowering& node, Value position, Value scale) {
  position = position.cast(DType::F32);  // Scales are float32, and their error must not decide a tie.
  if (node.opset() < 11) return select(scale < 1, position.apply(Ceil), position.apply(Floor));
  const std::string mode =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (mode == "floor" || mode == "ceil") return position.apply(mode == "floor" ? Floor : Ceil);
  return mode == "round_prefer_ceil" ? (position + 0.5).apply(Floor) : (position - 0.5).apply(Ceil);
}

Value interpolate(const Lowering& node, Value x, const AxisResize& resize, Value position) {
  Graph& graph = node.graph();
  const Value last = real_size(graph, x.dims()[resize.axis] - 1);
  auto inside = [&](Value at) { return at.cast(DType::F64).apply(Min, last).apply(Max, 0).cast(DType::I32); };
  const Value scale = resize.numerator / resize.denominator;
  const std::string mode = node.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  if (mode == "nearest") return x.gather(resize.axis, inside(nearest_position(node, position, scale)));

  const auto cubic =
      mode == "cubic" ? std::optional<double>(node.real("cubic_coeff_a", -0.75F)) : std::nullopt;
  const double squeeze =
      node.flag("antialias") ? std::min(scale.constant("the scale of an antialiased axis").real(0), 1.0) : 1;
  const double reach = std::ceil((cubic ? 2 : 1) / squeeze);
  if (!(reach <= kMaxTaps))
    fail(ErrorKind::Unsupported, "antialiasing at a scale of {} takes too many samples", squeeze);
  const auto count = static_cast<int64_t>(2 * reach);
  const Value taps =
      position.apply(Floor) + (iota(graph, count).cast(DType::F64) + (1 - reach)).along_axis(0, 2);
  Value weights = kernel_weight((taps - position) * squeeze, cubic);
  if (node.flag("exclude_outside"))
    weights = select((taps < 0).apply(Or, last < taps), weights.scalar(0), weights);
  weights = (weights / weights.reduce(Reduction::Sum, {0})).cast(x.dtype());
  return {graph, graph.add(Interpolate{resize.axis}, {x.id(), inside(taps).id(), weights.id()})};
}

// The innermost axis costs the most for each element, so its turn comes while the tensor is small.
std::vector<int64_t> cheapest_order(const std::vector<AxisResize>& resizes, const Dims& dims) {
  std::vector<int64_t> order(resizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t i) { return resizes[i].axis; });
  if (order.empty()) return order;
  const AxisResize& innermost = resizes[order[0]];
  const std::optional<int64_t> after = innermost.size.known(), before = dims[innermost.axis].known();
  if (after && before && *after < *before) std::ranges::reverse(order);
  return order;
}

void lower_resize(Lowering& node) {
  Graph& graph = node.graph();
  // Each bears only on some modes, and exporters write them for all.
  node.ignore({"antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value",
               "keep_aspect_ratio_policy", "nearest_mode"});
  node.ignore_input(1);
  const Value given = node.input(0);
  const std::vector<int> axes = node.attribute("axes") != nullptr
                                    ? checked_axes(node.integers("axes"), given.rank())
                                    : axes_between(0, given.rank());
  auto is_given = [&](size_t i) { return node.has(i) && product(node.input(i).dims()) != 0; };
  auto scales = [&] {
    const Attribute* listed = node.attribute("scales");
    if (listed == nullptr) return node.preferably_constant(node.opset() < 11 ? 1 : 2);
    const std::vector<double> values(listed->reals.begin(), listed->reals.end());
    return Value(graph, add_constant(graph, Tensor::of_reals(DType::F32, {std::ssize(values)}, values)));
  };
  if (is_given(3) && is_given(2)) fail(ErrorKind::InvalidModel, "both scales and sizes are given");
  const std::vector<AxisResize> resizes =
      is_given(3) ? by_sizes(node, given, axes) : by_scales(given, scales(), axes);
  const std::string mode =
      node.string("coordinate_transformation_mode", node.opset() < 11 ? "asymmetric" : "half_pixel");
  const bool crops = mode == "tf_crop_and_resize" && is_given(1);
  const bool blends = node.string("mode", "nearest") != "nearest";

  Value x = blends && given.dtype() != DType::F64 ? given.cast(DType::F32) : given;
  std::vector<Value> outsides;
  for (const int64_t i : cheapest_order(resizes, x.dims())) {
    const AxisResize& resize = resizes[i];
    const Dim input_size = x.dims()[resize.axis];
    const Value scale = resize.numerator / resize.denominator;
    const bool unit_scale =
        (is_given(3) && node.string("keep_aspect_ratio_policy", "stretch") == "stretch") ||
        (scale.is_constant() && scale.constant("a scale").real(0) == 1);
    if (!crops && unit_scale && resize.size == input_size) continue;
    std::vector<Value> region;
    for (int64_t end = 0; crops && end < 2; ++end)
      region.push_back(node.preferably_constant(1)
                           .cast(DType::F64)
                           .reshape({2, std::ssize(axes)})
                           .pick(0, end)
                           .pick(0, i));
    const Value position = source_positions(mode, resize, input_size, region);
    x = interpolate(node, x, resize, position);
    if (!crops) continue;
    const Value outside = (position < 0).apply(Or, real_size(graph, input_size - 1) < position);
    outsides.push_back(outside.along_axis(resize.axis, x.rank()));
  }
  for (Value outside : outsides) x = select(outside, x.scalar(node.real("extrapolation_value", 0)), x);
  node.output((blends && !is_float(given.dtype()) ? x.apply(Round) : x).cast(given.dtype()));
}

// The samples along one axis for coordinates from -1 to 1.
std::vector<Tap> grid_taps(const Lowering& node, Value coordinate, const Dim& size) {
  const bool corners = node.flag("align_corners");
  const std::string padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const std::string mode = node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const bool is_cubic = mode.ends_with("cubic");
  const Value length = real_size(node.graph(), size, coordinate.dtype());
  const Value last = length - 1;
  auto inside = [&](Value at) { return at.apply(Min, last).apply(Max, 0); };
  auto padded = [&](Value at) {
    if (padding == "zeros") return at;
    if (padding == "border") return inside(at);
    const double low = corners ? 0 : -0.5;
    const Value span = (corners ? last : length).apply(Max, 1);
    return inside(span - ((at - low).apply(Abs).apply(Remainder, span * 2) - span).apply(Abs) + low);
  };
  Value position = corners ? (coordinate + 1) * last / 2 : ((coordinate + 1) * length - 1) / 2;
  if (!is_cubic) position = padded(position);

  std::vector<Tap> taps;
  auto add = [&](Value at, Value weight) {
    taps.push_back(
        {inside(at).cast(DType::I32), select(inside(at).apply(Equal, at), weight, weight.scalar(0))});
  };
  if (mode == "nearest") add(position.apply(Round), position.scalar(1));
  for (int offset = is_cubic ? -1 : 0; mode != "nearest" && offset <= (is_cubic ? 2 : 1); ++offset) {
    const Value at = position.apply(Floor) + offset;
    add(is_cubic ? padded(at) : at,
        kernel_weight(at - position, is_cubic ? std::optional(-0.75) : std::nullopt));
  }
  return taps;
}

void lower_grid_sample(Lowering& node) {
  Graph& graph = node.graph();
  const Value x = node.float_input(0, 3).widened();
  const int last = x.rank() - 1;
  if (last > 4) fail(ErrorKind::Unsupported, "more than three spatial axes are not supported");
  const Value grid = node.input_of_rank(1, x.rank()).cast(x.dtype());
  graph.require(Condition::Kind::Equal, grid.dims()[last], last - 1,
                "the numbers of coordinates and of spatial axes");
  std::vector<Tap> taps = {{iota(graph, x.dims()[0]).cast(DType::I32).along_axis(0, last), x.scalar(1)}};
  for (int axis = 2; axis <= last; ++axis) {
    const std::vector<Tap> along = grid_taps(node, grid.pick(last, last - axis), x.dims()[axis]);
    for (const Tap& outer : std::exchange(taps, {})) {
      for (const Tap& inner : along)
        taps.push_back({outer.index * real_size(graph, x.dims()[axis], DType::I32) + inner.index,
                        outer.weight * inner.weight});
    }
  }
  const Value pixels = x.move_axis(1, last).flatten(last);
  auto term = [&](const Tap& tap) { return pixels.gather(0, tap.index) * tap.weight.unsqueeze(last); };
  Value sum = term(taps[0]);
  for (const Tap& tap : std::span(taps).subspan(1)) sum = sum + term(tap);
  node.output(sum.move_axis(last, 1).cast(node.input(0).dtype()));
}

void lower_affine_grid(Lowering& node) {
  Graph& graph = node.graph();
  const Value theta = node.input_of_rank(0, 3).widened();
  const Dims size = node.sizes(1);
  const int rank = static_cast<int>(size.size());
  if (rank != 4 && rank != 5) fail(ErrorKind::InvalidModel, "size has {} values, not 4 or 5", rank);
  Dims column_dims(rank, 1);
  column_dims.front() = theta.dims()[0];
  column_dims.back() = rank - 2;
  Value grid = theta.pick(2, rank - 2).reshape(column_dims);
  for (int axis = 2; axis < rank; ++axis) {
    const Value doubled = iota(graph, max(size[axis], 0)).cast(DType::F64) * 2;
    const Value length = real_size(graph, size[axis]);
    const Value line =
        (node.flag("align_corners") ? doubled / (length - 1).apply(Max, 1) : (doubled + 1) / length) - 1;
    grid = grid + line.cast(theta.dtype()).along_axis(axis - 1, rank) *
                      theta.pick(2, rank - 1 - axis).reshape(column_dims);
  }
  node.output(grid.cast(node.input(0).dtype()));
}

}  // namespace

void add_resample_lowerings(Lowerings& table) {
  table["Resize"] = table["Upsample"] = lower_resize;
  table["GridSample"] = lower_grid_sample;
  table["AffineGrid"] = lower_affine_grid;
}

}  // namespace nybble::onnx
