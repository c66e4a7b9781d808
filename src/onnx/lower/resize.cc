// Resize, as a gather or an interpolation for each axis.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/size_folding.h"
#include "onnx/lower/lowering.h"
#include "onnx/resize_taps.h"

namespace nybble::onnx {
namespace {

constexpr int64_t kMaxReach = 1 << 14;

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

template <class Enum>
Enum chosen(const Lowering& node, const char* attribute, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, node.choice(attribute, names)) - names.begin());
}

// Exporters write every attribute, though each bears only on some modes.
Resampling read_resampling(const Lowering& node) {
  using enum Resampling::Filter;
  const std::string mode = node.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  Resampling resampling{.filter = mode == "nearest" ? Nearest : mode == "cubic" ? Cubic : Linear};
  if (node.opset() < 11) return resampling;
  resampling.mapping =
      chosen<Resampling::Mapping>(node, "coordinate_transformation_mode",
                                  {"half_pixel", "asymmetric", "tf_half_pixel_for_nn", "pytorch_half_pixel",
                                   "half_pixel_symmetric", "align_corners", "tf_crop_and_resize"});
  resampling.rounding = chosen<Resampling::Rounding>(
      node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  resampling.cubic_coefficient = node.real("cubic_coeff_a", -0.75F);
  resampling.excludes_outside = node.flag("exclude_outside");
  return resampling;
}

Value table_of(const Resampling& resampling, Value geometry,
               void (*fill)(const Resampling&, const Tensor&, Tensor&), TensorType type) {
  return on_host({geometry}, std::move(type), [=](std::span<const Tensor> operands, Tensor& output) {
    fill(resampling, operands[0], output);
  });
}

Value resize_axis(const Lowering& node, Resampling resampling, Value x, const AxisResize& resize,
                  Value geometry) {
  Graph& graph = node.graph();
  graph.require(Condition::Kind::AtMost, x.dims()[resize.axis], INT32_MAX, "the limit on a resized axis");
  if (resampling.filter == Resampling::Filter::Nearest)
    return x.gather(resize.axis, table_of(resampling, geometry, fill_positions, {DType::I32, {resize.size}}));
  if (node.flag("antialias")) {
    const Value scale = resize.numerator / resize.denominator;
    resampling.squeeze = std::min(scale.constant("the scale of an antialiased axis").real(0), 1.0);
  }
  if (!(resampling.squeeze * kMaxReach >= 1))
    fail(ErrorKind::Unsupported, "antialiasing at a scale of {} takes too many samples", resampling.squeeze);
  const Dims dims = {resampling.taps(), resize.size};
  return {graph, graph.add(Interpolate{resize.axis},
                           {x.id(), table_of(resampling, geometry, fill_positions, {DType::I32, dims}).id(),
                            table_of(resampling, geometry, fill_weights, {x.dtype(), dims}).id()})};
}

void lower_resize(Lowering& node) {
  Graph& graph = node.graph();
  const Value given = node.input(0);
  const std::vector<int> axes = node.attribute("axes") != nullptr
                                    ? checked_axes(node.integers("axes"), given.rank())
                                    : axes_between(0, given.rank());
  auto is_given = [&](size_t i) { return node.has(i) && product(node.input(i).dims()) != 0; };
  auto scales = [&] {
    if (node.attribute("scales") != nullptr) return real_list(graph, node.reals("scales"));
    return node.preferably_constant(node.opset() < 11 ? 1 : 2);
  };
  if (is_given(3) && is_given(2)) fail(ErrorKind::InvalidModel, "both scales and sizes are given");
  const std::vector<AxisResize> resizes =
      is_given(3) ? by_sizes(node, given, axes) : by_scales(given, scales(), axes);
  const Resampling resampling = read_resampling(node);
  const bool crops = resampling.mapping == Resampling::Mapping::CropAndResize;
  const bool blends = resampling.filter != Resampling::Filter::Nearest;
  const bool stretches = node.string("keep_aspect_ratio_policy", "stretch") == "stretch" && is_given(3);
  node.ignore({"antialias", "extrapolation_value"});  // Unless it blends, and unless it crops.
  if (node.opset() >= 11) node.ignore_input(1);

  Value x = blends && given.dtype() != DType::F64 ? given.cast(DType::F32) : given;
  std::vector<Value> outsides;
  for (const int64_t i : cheapest_order(resizes, x.dims())) {
    const AxisResize& resize = resizes[i];
    const Dim input_size = x.dims()[resize.axis];
    const Value scale = resize.numerator / resize.denominator;
    const bool unit_scale = stretches || (scale.is_constant() && scale.constant("a scale").real(0) == 1);
    if (!crops && unit_scale && resize.size == input_size) continue;
    Value geometry = stack({real_size(graph, input_size), resize.numerator, resize.denominator}, 0);
    if (crops) {
      const Value region = node.preferably_constant(1).cast(DType::F64).reshape({2, std::ssize(axes)});
      geometry = concat({geometry, region.pick(1, i)}, 0);
      outsides.push_back(table_of(resampling, geometry, fill_outside, {DType::Bool, {resize.size}})
                             .along_axis(resize.axis, x.rank()));
    }
    x = resize_axis(node, resampling, x, resize, geometry);
  }
  for (Value outside : outsides) x = select(outside, x.scalar(node.real("extrapolation_value", 0)), x);
  node.output((blends && !is_float(given.dtype()) ? x.apply(Round) : x).cast(given.dtype()));
}

}  // namespace

void add_resize_lowerings(Lowerings& table) { table["Resize"] = table["Upsample"] = lower_resize; }

}  // namespace nybble::onnx
