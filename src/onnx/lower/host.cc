// Rare operators that run as host functions.
#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <tuple>

#include "ir/size_folding.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

using Tensors = std::span<const Tensor>;

Value on_host(const std::vector<Value>& operands, TensorType type, decltype(HostFunction::compute) compute) {
  std::vector<NodeId> ids;
  for (const Value& operand : operands) ids.push_back(operand.id());
  return {operands[0].graph(),
          operands[0].graph().add(HostFunction{std::move(type), std::move(compute)}, ids)};
}

// A list whose length only the data decides. `find` gives at most `capacity` numbers.
Value found_on_host(const std::vector<Value>& operands, const Dim& capacity,
                    const std::function<Shape(Tensors)>& find) {
  const Value counted =
      on_host(operands, {DType::I64, {capacity + 1}}, [find](Tensors tensors, Tensor& output) {
        const Shape found = find(tensors);
        auto* numbers = output.mutable_data<int64_t>();
        numbers[0] = std::ssize(found);
        std::fill(std::ranges::copy(found, numbers + 1).out, numbers + output.size(), 0);
      });
  return counted.slice(0, 1, max(elements_as_dims(counted.graph(), counted.pick(0, 0).id())[0], 0));
}

Value nonzero_positions(Value x) {
  return found_on_host({x}, product(x.dims()), [](Tensors tensors) {
    Shape positions;
    for (int64_t i = 0; i < tensors[0].size(); ++i) {
      if (tensors[0].real(i) != 0) positions.push_back(i);
    }
    return positions;
  });
}

// Row-major positions as a coordinate for each axis, stacked on `axis`.
Value coordinates_of(Value positions, const Dims& dims, int axis) {
  std::vector<Value> coordinates;
  for (size_t i = 0; i < dims.size(); ++i) {
    const Value stride = size_scalar(positions.graph(), product(std::span(dims).subspan(i + 1)));
    coordinates.push_back(
        (positions / stride).apply(Opcode::Remainder, size_scalar(positions.graph(), dims[i])));
  }
  return stack(coordinates, axis);
}

void lower_compress(Lowering& node) {
  const Value x = node.input(0);
  const Value kept = nonzero_positions(node.input_of_rank(1, 1));
  node.output(node.attribute("axis") != nullptr ? x.gather(checked_axis(node.integer("axis"), x.rank()), kept)
                                                : x.reshape({product(x.dims())}).gather(0, kept));
}

double overlap(const Tensor& boxes, int64_t first, int64_t second, bool centred) {
  auto extent = [&](int64_t box, int axis) {
    const auto a = static_cast<float>(boxes.real(4 * box + axis));
    const auto b = static_cast<float>(boxes.real(4 * box + axis + 2));
    return centred ? std::pair{a - b / 2, a + b / 2} : std::pair{std::min(a, b), std::max(a, b)};
  };
  std::array<float, 3> areas = {1, 1, 1};
  for (int axis : {0, 1}) {
    const auto [low, high] = extent(first, axis);
    const auto [other_low, other_high] = extent(second, axis);
    areas = {areas[0] * (high - low), areas[1] * (other_high - other_low),
             areas[2] * std::max(std::min(high, other_high) - std::max(low, other_low), 0.0F)};
  }
  return areas[2] > 0 ? areas[2] / (areas[0] + areas[1] - areas[2]) : 0;
}

// Operands: boxes, scores, most boxes a class, largest overlap, least score. Gives positions in the scores.
Shape suppress(Tensors operands, bool centred) {
  const Tensor& scores = operands[1];
  const int64_t count = scores.shape()[2];
  Shape selected;
  for (int64_t first = 0; first < scores.size(); first += count) {
    Shape candidates(count);
    std::iota(candidates.begin(), candidates.end(), first);
    std::erase_if(candidates, [&](int64_t i) { return !(scores.real(i) > operands[4].real(0)); });
    std::ranges::stable_sort(candidates, std::greater(), [&](int64_t i) { return scores.real(i); });
    const int64_t to_box = first / count / scores.shape()[1] * count - first;
    const int64_t start = std::ssize(selected);
    for (int64_t candidate : candidates) {
      if (std::ssize(selected) - start >= operands[2].integer(0)) break;
      auto covers = [&](int64_t kept) {
        return overlap(operands[0], kept + to_box, candidate + to_box, centred) > operands[3].real(0);
      };
      if (std::none_of(selected.begin() + start, selected.end(), covers)) selected.push_back(candidate);
    }
  }
  return selected;
}

void lower_non_max_suppression(Lowering& node) {
  const Value scores = node.input_of_rank(1, 3);
  const Value boxes = node.input_of_rank(0, 3).reshape({scores.dims()[0], scores.dims()[2], 4});
  auto setting = [&](size_t i, double fallback) {
    return node.has(i) ? node.input(i).reshape({}) : scores.scalar(fallback);
  };
  const Value selected = found_on_host(
      {boxes, scores, setting(2, 0), setting(3, 0), setting(4, -HUGE_VAL)}, product(scores.dims()),
      [centred = node.flag("center_point_box")](Tensors operands) { return suppress(operands, centred); });
  node.output(coordinates_of(selected, scores.dims(), 1));
}

// For each row of a matrix, the first row that equals it; and those first rows, sorted by their values.
std::pair<Shape, Shape> group_rows(const Tensor& x) {
  const int64_t width = x.shape()[1];
  auto is_before = [&](int64_t a, int64_t b) {
    for (int64_t i = a * width, j = b * width; i < (a + 1) * width; ++i, ++j) {
      const auto order =
          std::tuple(std::isnan(x.real(i)), std::isnan(x.real(i)) ? 0 : x.real(i), x.integer(i)) <=>
          std::tuple(std::isnan(x.real(j)), std::isnan(x.real(j)) ? 0 : x.real(j), x.integer(j));
      if (order != 0) return order < 0;
    }
    return false;
  };
  std::set<int64_t, decltype(is_before)> distinct(is_before);
  Shape leaders;
  for (int64_t row = 0; row < x.shape()[0]; ++row) leaders.push_back(*distinct.insert(row).first);
  return {leaders, {distinct.begin(), distinct.end()}};
}

void lower_unique(Lowering& node) {
  Graph& graph = node.graph();
  const bool has_axis = node.attribute("axis") != nullptr;
  const Value x = has_axis ? node.input(0) : node.input(0).reshape({product(node.input(0).dims())});
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const Value rows = x.move_axis(axis, 0).flatten(1);
  const Dim& count = rows.dims()[0];
  const Value firsts = found_on_host({rows}, count, [sorted = node.flag("sorted", true)](Tensors operands) {
    Shape found = group_rows(operands[0]).second;
    if (!sorted) std::ranges::sort(found);
    return found;
  });
  const Value leaders = on_host({rows}, {DType::I64, {count}}, [](Tensors operands, Tensor& output) {
    std::ranges::copy(group_rows(operands[0]).first, output.mutable_data<int64_t>());
  });
  const Value group_of = scatter_elements(zeros(graph, DType::I64, {count}), firsts,
                                          iota(graph, firsts.dims()[0]), 0, Combining::Replace)
                             .gather(0, leaders);
  node.output(0, x.gather(axis, firsts));
  node.output(1, firsts);
  node.output(2, group_of);
  node.output(3, scatter_elements(zeros(graph, DType::I64, firsts.dims()), group_of,
                                  group_of.scalar(1).expand({count}), 0, Combining::Add));
}

// Gaussian elimination with partial pivoting.
void determinants(Tensors operands, Tensor& output) {
  const int64_t size = operands[0].shape().back();
  std::vector<std::vector<double>> rows(size, std::vector<double>(size));
  for (int64_t matrix = 0; matrix < output.size(); ++matrix) {
    for (int64_t i = 0; i < size * size; ++i)
      rows[i / size][i % size] = operands[0].real(matrix * size * size + i);
    double result = 1;
    for (int64_t k = 0; k < size && result != 0; ++k) {
      const auto pivot = std::ranges::max_element(rows.begin() + k, rows.end(), {},
                                                  [&](const auto& row) { return std::abs(row[k]); });
      result *= pivot == rows.begin() + k ? (*pivot)[k] : -(*pivot)[k];
      std::swap(*pivot, rows[k]);
      for (int64_t i = k + 1; i < size; ++i) {
        for (int64_t j = size; j-- > k;) rows[i][j] -= rows[i][k] / rows[k][k] * rows[k][j];
      }
    }
    output.set_real(matrix, result);
  }
}

void lower_det(Lowering& node) {
  const Value x = node.float_input(0, 2);
  node.graph().require(Condition::Kind::Equal, x.dims().end()[-2], x.dims().back(),
                       "the numbers of rows and columns");
  node.output(on_host({x}, {x.dtype(), {x.dims().begin(), x.dims().end() - 2}}, determinants));
}

void lower_bit_cast(Lowering& node) {
  const Value x = node.input(0);
  const DType dtype = dtype_of(node.integer("to"));
  if (size_of(dtype) != size_of(x.dtype()))
    fail(ErrorKind::InvalidModel, "{} and {} differ in size", name_of(x.dtype()), name_of(dtype));
  if (dtype == DType::Bool ||
      (!is_float(dtype) && !is_float(x.dtype()) && bits_of(dtype) == bits_of(x.dtype())))
    return node.output(x.cast(dtype));
  node.output(on_host({x}, {dtype, x.dims()}, [](Tensors operands, Tensor& output) {
    std::copy_n(operands[0].data(), output.byte_size(), output.mutable_data());
  }));
}

// Fresh values each run, from a stream that the `seed` attribute starts.
template <class Distribution>
Value random_values(const Lowering& node, const Dims& dims) {
  struct Stream {
    std::mutex mutex;
    std::mt19937_64 engine;
  };
  const auto stream = std::make_shared<Stream>();
  // The steps of an unrolled loop are nodes with one seed, which must not all draw the same.
  stream->engine.seed(node.attribute("seed") != nullptr
                          ? std::hash<float>()(node.real("seed", 0)) + node.graph().size()
                          : std::random_device()());
  auto draw = [stream](Tensors, Tensor& output) {
    const std::scoped_lock lock(stream->mutex);
    std::generate_n(output.mutable_data<float>(), output.size(),
                    [&, distribution = Distribution()]() mutable { return distribution(stream->engine); });
  };
  return {node.graph(), node.graph().add(HostFunction{{DType::F32, dims}, draw, true}, {})};
}

DType requested_type(const Lowering& node) {
  return node.attribute("dtype") != nullptr ? dtype_of(node.integer("dtype"))
         : node.has(0)                      ? node.input(0).dtype()
                                            : DType::F32;
}

Dims requested_dims(const Lowering& node) {
  return node.has(0) ? node.input(0).dims() : to_dims(node.integers("shape"));
}

}  // namespace

void add_host_lowerings(Lowerings& table) {
  table["NonZero"] = [](Lowering& node) {
    const Value x = node.input(0);
    node.output(coordinates_of(nonzero_positions(x), x.rank() == 0 ? Dims{1} : x.dims(), 0));
  };
  table["Compress"] = lower_compress;
  table["NonMaxSuppression"] = lower_non_max_suppression;
  table["Unique"] = lower_unique;
  table["Det"] = lower_det;
  table["BitCast"] = lower_bit_cast;

  using Uniform = std::uniform_real_distribution<float>;
  table["RandomNormal"] = table["RandomNormalLike"] = [](Lowering& node) {
    const Value values = random_values<std::normal_distribution<float>>(node, requested_dims(node));
    node.output((values * node.real("scale", 1) + node.real("mean", 0)).cast(requested_type(node)));
  };
  table["RandomUniform"] = table["RandomUniformLike"] = [](Lowering& node) {
    const float low = node.real("low", 0);
    node.output((random_values<Uniform>(node, requested_dims(node)) * (node.real("high", 1) - low) + low)
                    .cast(requested_type(node)));
  };
  table["Bernoulli"] = [](Lowering& node) {
    node.output((random_values<Uniform>(node, requested_dims(node)) < node.input(0).cast(DType::F32))
                    .cast(requested_type(node)));
  };
}

}  // namespace nybble::onnx
