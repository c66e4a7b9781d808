// Operators that make tensors from sizes, or rearrange them without reading indices.
#include <algorithm>

#include "ir/guesses.h"
#include "ir/limits.h"
#include "ir/size_folding.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

void lower_constant(Lowering& node) {
  Graph& graph = node.graph();
  if (const Attribute* value = node.attribute("value"); value != nullptr && value->tensor) {
    return node.output({graph, add_stored_tensor(graph, *value->tensor)});
  }
  for (const std::string name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    if (node.attribute(name) == nullptr) continue;
    const Shape integers = name.starts_with("value_int") ? node.integers(name) : Shape();
    const Value result =
        name.starts_with("value_int")
            ? constant_of(graph, Tensor::of_integers(DType::I64, {std::ssize(integers)}, integers))
            : real_list(graph, node.reals(name));
    return node.output(name.ends_with('s') ? result : result.reshape({}));
  }
  fail(ErrorKind::Unsupported, "string and sparse constants are not supported");
}

// Sizes read from data may be negative, which nothing downstream expects.
Dims checked_sizes(const Lowering& node, size_t i) {
  Dims sizes = node.sizes(i);
  for (const Dim& size : sizes) {
    if (!size.never_negative()) node.graph().require(Condition::Kind::AtMost, 0, size, "a size");
  }
  return sizes;
}

void lower_constant_of_shape(Lowering& node) {
  Graph& graph = node.graph();
  const Attribute* value = node.attribute("value");
  if (value != nullptr && !value->tensor) fail(ErrorKind::InvalidModel, "attribute 'value' must be a tensor");
  const Value fill(
      graph, value != nullptr ? add_stored_tensor(graph, *value->tensor) : add_scalar(graph, DType::F32, 0));
  node.output(fill.reshape({}).expand(checked_sizes(node, 0)));
}

void lower_expand(Lowering& node) {
  Graph& graph = node.graph();
  const Dims sizes = checked_sizes(node, 1);
  const Dims dims = broadcast_dims(graph, node.input(0).dims(), sizes);
  align_to(graph, zeros(graph, DType::Bool, sizes).id(), dims);  // For its conditions on the sizes.
  node.output(node.input(0).expand(dims));
}

void lower_eye_like(Lowering& node) {
  const Value x = node.input_of_rank(0, 2);
  const Value rows = iota(node.graph(), x.dims()[0]).along_axis(0, 2);
  const Value ones = iota(node.graph(), x.dims()[1])
                         .apply(Opcode::Equal, rows + size_scalar(node.graph(), node.integer("k", 0)));
  node.output(ones.cast(node.attribute("dtype") != nullptr ? dtype_of(node.integer("dtype")) : x.dtype()));
}

void lower_shape(Lowering& node) {
  const Dims& dims = node.input(0).dims();
  const int64_t rank = std::ssize(dims);
  auto position = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  const int64_t start = position(node.integer("start", 0));
  const int64_t end = std::max(position(node.integer("end", rank)), start);
  node.output({node.graph(), add_sizes(node.graph(), DType::I64, {end - start},
                                       {dims.begin() + start, dims.begin() + end})});
}

void lower_range(Lowering& node) {
  Graph& graph = node.graph();
  node.ignore({"stash_type"});  // float32 holds every value that the result can tell apart.
  const Value start = node.input(0).reshape({}).widened();
  const Value delta = node.has(2) ? node.input(2).reshape({}).widened() : start.scalar(1);
  Dim count;
  if (is_float(start.dtype())) {
    const Value steps = (node.input(1).reshape({}).widened() - start) / delta;
    count = elements_as_dims(graph, steps.apply(Opcode::Ceil).cast(DType::I64).id())[0];
  } else {
    const Dim step = node.has(2) ? node.size(2) : 1;
    graph.require(Condition::Kind::AtMost, 1, max(step, step * -1), "the length of a step");
    count = floor_div(node.size(0) - node.size(1), step) * -1;
  }
  node.output((iota(graph, max(count, 0)).cast(start.dtype()) * delta + start).cast(node.input(0).dtype()));
}

void lower_reshape(Lowering& node) {
  const Value x = node.input(0);
  const Dims asked = node.sizes(1);
  Dims dims = asked;
  check_rank(std::ssize(dims));
  const bool copies_zeros = !node.flag("allowzero");
  // Any size may be 0 or -1. One that follows from other sizes is first guessed to mean just what it says.
  const bool from_data = node.graph()[node.input(1).id()].stage == Stage::Run;
  bool may_be_special = from_data;
  for (size_t axis = 0; axis < asked.size() && !may_be_special; ++axis) {
    const Dim& size = asked[axis];
    const bool may_copy = copies_zeros && axis < x.dims().size() && size != x.dims()[axis];
    const Dim is_special = is_less(size, 0) + (may_copy ? is_equal(size, 0) * is_less(0, x.dims()[axis]) : 0);
    may_be_special =
        !size.known() && !guess_ordinary(node.graph(), is_special, "a computed size is 0 or negative");
  }
  auto equals = [&](const Dim& size, int64_t special) {
    return may_be_special ? is_equal(max(min(size, 1), -2), special) : Dim(size == special);
  };
  Dims inferred;
  Dim given = 1;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (copies_zeros && axis < x.dims().size())
      dims[axis] = dims[axis] + equals(dims[axis], 0) * x.dims()[axis];
    inferred.push_back(equals(asked[axis], -1));
    // max keeps a product of several such sums to one term.
    given =
        given * (may_be_special ? max(dims[axis] + inferred[axis] * 2, 0) : dims[axis] + inferred[axis] * 2);
  }
  if (std::ranges::count(inferred, 1) > 1) fail(ErrorKind::InvalidModel, "more than one size is -1");
  const Dim rest = floor_div(product(x.dims()), given);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    dims[axis] = dims[axis] + inferred[axis] * (rest + 1);
    if (!may_be_special) continue;
    node.graph().require(Condition::Kind::AtMost, 0, dims[axis], "a size");
    // As a symbol of its own, it does not make the expressions grow from layer to layer.
    if (!from_data && !dims[axis].known())
      dims[axis] = node.graph().element_as_dim(size_scalar(node.graph(), dims[axis]).id(), 0);
    dims[axis] = max(dims[axis], 0);
  }
  node.output(x.reshape(dims));
}

void lower_flatten(Lowering& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 1);
  node.output(x.flatten(axis == x.rank() ? x.rank() : checked_axis(axis, x.rank())));
}

void lower_squeeze(Lowering& node) {
  const Value x = node.input(0);
  const std::vector<int> axes = checked_axes(node.axes(1), x.rank());
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dims()[axis];
    if (axes.empty() ? !guess_single(node.graph(), size, node.is_nested() ? node.origin().name : "")
                     : std::ranges::count(axes, axis) == 0) {
      dims.push_back(size);
    } else {
      node.graph().require(Condition::Kind::Equal, size, 1,
                           "the size of a squeezed axis and the size that it must have");
    }
  }
  node.output(x.reshape(dims));
}

void lower_unsqueeze(Lowering& node) {
  Dims dims = node.input(0).dims();
  const std::vector<int64_t> given = node.axes(1);
  std::vector<int> axes = checked_axes(given, static_cast<int>(dims.size() + given.size()));
  std::ranges::sort(axes);
  for (int axis : axes) dims.insert(dims.begin() + axis, 1);
  node.output(node.input(0).reshape(dims));
}

void lower_transpose(Lowering& node) {
  const Value x = node.input(0);
  const std::vector<int> forward = axes_between(0, x.rank());
  const std::vector<int> permutation =
      checked_axes(node.integers("perm", {forward.rbegin(), forward.rend()}), x.rank());
  if (permutation.size() != forward.size())
    fail(ErrorKind::InvalidModel, "perm has {} axes for rank {}", permutation.size(), x.rank());
  node.output(x.transpose(permutation));
}

Value slice_axis(Value x, int axis, Dim start, Dim end, const Dim& given_step) {
  // Far beyond any size, and safe to add to.
  auto bounded = [](const Dim& position) {
    return max(min(position, int64_t{1} << 50), -(int64_t{1} << 50));
  };
  const Dim& size = x.dims()[axis];
  const Dim step = bounded(given_step);
  x.graph().require(Condition::Kind::AtMost, 1, max(step, step * -1), "the length of a step");
  const Dim backward = is_less(step, 0);
  auto from_start = [&](const Dim& position) {
    return bounded(position) + is_less(bounded(position), 0) * size;
  };
  start = min(max(from_start(start), 0), size - backward);
  end = min(max(from_start(end), backward * -1), size - backward);
  return x.slice(axis, start, max(floor_div(start - end, step) * -1, 0), step);
}

void lower_slice(Lowering& node) {
  Value x = node.input(0);
  const bool by_inputs = node.opset() >= 10;
  const Dims starts = by_inputs ? node.sizes(1) : to_dims(node.integers("starts"));
  const Dims ends = by_inputs ? node.sizes(2) : to_dims(node.integers("ends"));
  const Dims steps = node.has(4) ? node.sizes(4) : Dims(starts.size(), 1);
  std::vector<int> axes = checked_axes(node.axes(3), x.rank());
  if (axes.empty()) axes = axes_between(0, std::min<int>(x.rank(), starts.size()));
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != starts.size()) {
    fail(ErrorKind::InvalidModel, "starts, ends, axes and steps differ in length");
  }
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  node.output(x);
}

void lower_split(Lowering& node) {
  const Value x = node.input(0);
  const int axis = checked_axis(node.integer("axis", 0), x.rank());
  const Dim& size = x.dims()[axis];
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.integer("num_outputs", count) != count)
    fail(ErrorKind::InvalidModel, "num_outputs is {}, but there are {}", node.integer("num_outputs"), count);
  Dims sizes = node.has(1) ? checked_sizes(node, 1) : to_dims(node.integers("split"));
  if (sizes.empty()) {
    const Dim chunk = floor_div(size + count - 1, count);
    for (int64_t i = 0; i < count; ++i) sizes.push_back(max(min(chunk, size - chunk * i), 0));
  }
  if (std::ssize(sizes) != count)
    fail(ErrorKind::InvalidModel, "{} sizes are given for {} outputs", sizes.size(), count);
  Dim start = 0;
  for (size_t i = 0; i < sizes.size(); start = start + sizes[i++])
    node.output(i, x.slice(axis, start, sizes[i]));
  node.graph().require(Condition::Kind::Equal, start, size, "the sum of the parts and the size of the axis");
}

void lower_tile(Lowering& node) {
  Value x = node.input(0);
  const Dims repeats = checked_sizes(node, 1);
  if (std::ssize(repeats) != x.rank())
    fail(ErrorKind::InvalidModel, "{} repeats are given for rank {}", repeats.size(), x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Dims dims = x.dims();
    dims[axis] = dims[axis] * repeats[axis];
    const Dims rows = x.flatten(axis).dims();
    x = x.reshape({rows[0], 1, rows[1]}).expand({rows[0], repeats[axis], rows[1]}).reshape(dims);
  }
  node.output(x);
}

// Returns the block size, and the input's axes.
std::pair<int64_t, Dims> blocks_of(const Lowering& node) {
  const int64_t block = node.integer("blocksize");
  if (block < 1 || node.input(0).rank() != 4)
    fail(ErrorKind::InvalidModel, "needs a positive blocksize and an input of rank 4");
  return {block, node.input(0).dims()};
}

void lower_depth_to_space(Lowering& node) {
  const auto [block, dims] = blocks_of(node);
  const Dim channels = floor_div(dims[1], Dim(block) * block);
  const Value x = node.input(0);
  const Value moved =
      node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? x.reshape({dims[0], block, block, channels, dims[2], dims[3]}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape({dims[0], channels, block, block, dims[2], dims[3]}).transpose({0, 1, 4, 2, 5, 3});
  node.output(moved.reshape({dims[0], channels, dims[2] * block, dims[3] * block}));
}

void lower_space_to_depth(Lowering& node) {
  const auto [block, dims] = blocks_of(node);
  const Dim height = floor_div(dims[2], block);
  const Dim width = floor_div(dims[3], block);
  const Value blocks = node.input(0).reshape({dims[0], dims[1], height, block, width, block});
  const Value moved = node.choice("mode", {"DCR", "CRD"}) == "DCR" ? blocks.transpose({0, 3, 5, 1, 2, 4})
                                                                   : blocks.transpose({0, 1, 3, 5, 2, 4});
  node.output(moved.reshape({dims[0], dims[1] * block * block, height, width}));
}

}  // namespace

void add_shape_lowerings(Lowerings& table) {
  table["Constant"] = lower_constant;
  table["ConstantOfShape"] = lower_constant_of_shape;
  table["Shape"] = lower_shape;
  table["Size"] = [](Lowering& node) {
    node.output(size_scalar(node.graph(), product(node.input(0).dims())));
  };
  table["EyeLike"] = lower_eye_like;
  table["Range"] = table["com.microsoft.Range"] = lower_range;
  table["Reshape"] = lower_reshape;
  table["Flatten"] = lower_flatten;
  table["Squeeze"] = lower_squeeze;
  table["Unsqueeze"] = table["com.microsoft.ExpandDims"] = lower_unsqueeze;
  table["Transpose"] = lower_transpose;
  table["Slice"] = lower_slice;
  table["Split"] = lower_split;
  table["Tile"] = lower_tile;
  table["DepthToSpace"] = lower_depth_to_space;
  table["SpaceToDepth"] = lower_space_to_depth;
  table["Expand"] = lower_expand;
  table["Concat"] = [](Lowering& node) {
    node.output(concat(node.inputs(), checked_axis(node.integer("axis"), node.input(0).rank())));
  };
}

}  // namespace nybble::onnx
