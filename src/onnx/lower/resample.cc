// Sampling an image on a grid, and making such grids.
#include <utility>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// The weight of a sample at `distance`. Without `cubic`, the triangle.
Value kernel_weight(Value distance, std::optional<double> cubic) {
  const Value d = distance.apply(Abs);
  if (!cubic) return (d.scalar(1) - d).apply(Max, 0);
  const double a = *cubic;
  const Value outer = (((d - 5) * d + 8) * d - 4) * a;
  return select(d < 1, (d * (a + 2) - (a + 3)) * d * d + 1, select(d < 2, outer, d.scalar(0)));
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
  auto term = [&](const Tap& tap) {
    return weighted(pixels.gather(0, tap.index), tap.weight.unsqueeze(last));
  };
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
  table["GridSample"] = table["com.microsoft.GridSample"] = lower_grid_sample;
  table["AffineGrid"] = lower_affine_grid;
}

}  // namespace nybble::onnx
