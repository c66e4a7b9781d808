// ONNX Runtime's operators on weights that are quantized in groups.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "onnx/lower/lowering.h"
#include "onnx/packed_formats.h"

namespace nybble::onnx {

Value unpack_bytes(Value bytes, int64_t bits) {
  Tensor divisors(DType::U8, {8 / bits});
  for (int64_t i = 0; i < divisors.size(); ++i) divisors.set_integer(i, 1 << (i * bits));
  Dims dims = bytes.dims();
  dims.back() = dims.back() * divisors.size();
  const Value shifted = bytes.unsqueeze(bytes.rank()) / constant_of(bytes.graph(), divisors);
  return shifted.apply(Opcode::And, (1 << bits) - 1).reshape(dims);
}

namespace {

// Rows of `row_bytes` with levels of `new_bits`, taken in `order` from constant rows with levels of `bits`.
Value repack(Value rows, int64_t bits, const Shape& order, int64_t new_bits, const Dim& row_bytes) {
  return on_host({rows}, {DType::U8, {rows.dims()[0], row_bytes}},
                 [=](std::span<const Tensor> operands, Tensor& output) {
                   repack_levels(operands[0], bits, order, new_bits, output);
                 });
}

Shape in_order(int64_t count) {
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// The features in the order of their groups, if each group has as many as it would without g_idx.
std::optional<Shape> order_by_group(const Shape& group_of, int64_t group_size) {
  Shape order = in_order(std::ssize(group_of));
  std::ranges::stable_sort(order, {}, [&](int64_t k) { return group_of[k]; });
  for (int64_t k = 0; k < std::ssize(order); ++k) {
    if (group_of[order[k]] != k / group_size) return {};
  }
  return order;
}

// The sizes of a MatMulNBits, and the ways to multiply by its weights.
struct GroupedWeights {
  explicit GroupedWeights(const Lowering& lowering)
      : node(lowering),
        bits(node.integer("bits", 4)),
        group_size(node.integer("block_size")),
        depth(node.integer("K")),
        columns(node.integer("N")) {
    if (bits != 2 && bits != 4 && bits != 8)
      fail(ErrorKind::Unsupported, "{}-bit weights are not supported", bits);
    if (group_size < 16 || group_size > 1 << 24 || !std::has_single_bit<uint64_t>(group_size))
      fail(ErrorKind::InvalidModel, "block_size is {}, but must be a power of two, 16 or more", group_size);
    if (element_count(Shape{depth, columns}) == 0) fail(ErrorKind::InvalidModel, "K and N must be positive");
    if (node.flag("weight_prepacked")) fail(ErrorKind::Unsupported, "weight_prepacked is a layout of CUDA's");
    if (node.input(1).dtype() != DType::U8) fail(ErrorKind::InvalidModel, "the weights must be uint8");
    groups = ceil_div(depth, group_size);
  }

  Value packed() const { return node.input(1).reshape({columns, groups, group_size * bits / 8}); }
  Value scales() const { return node.input(2).cast(DType::F32).reshape({columns, groups}); }

  // Several zero points share a byte, low bits first, and each row of them starts a new byte.
  Value zero_points() const {
    const Value given = node.input(3);
    if (given.dtype() != DType::U8) return given.cast(DType::F32).reshape({columns, groups});
    const Value rows = given.reshape({columns, ceil_div(groups * bits, 8)});
    return given.is_constant() ? repack(rows, bits, in_order(groups), 8, groups)
                               : unpack_bytes(rows, bits).slice(1, 0, groups);
  }

  Value multiply_packed(Value x, Value weights) const {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x.id();
    operands[kGemmWeights] = weights.id();
    operands[kGemmGroupScales] = scales().id();
    if (node.has(3)) operands[kGemmZeroPoints] = zero_points().id();
    const QuantizedMatMul op{static_cast<int>(bits), group_size, node.integer("accuracy_level", 0) == 4};
    return {x.graph(), x.graph().add(op, operands)};
  }

  Value multiply_widened(Value x) const {
    const Value group_of = node.has(4)
                               ? node.input_of_rank(4, 1).slice(0, 0, min(node.input(4).dims()[0], depth))
                               : iota(x.graph(), depth) / static_cast<double>(group_size);
    const Value levels = unpack_bytes(packed().flatten(1), bits).slice(1, 0, depth).cast(DType::F32);
    const Value zero =
        node.has(3) ? zero_points().cast(DType::F32).gather(1, group_of) : levels.scalar(1 << (bits - 1));
    return matrix_product(x, (levels - zero) * scales().gather(1, group_of), {.transposed_weights = true});
  }

  Value multiply(Value x) const {
    auto varies = [&](size_t i) { return node.has(i) && !node.input(i).is_constant(); };
    if (varies(1) || varies(2) || varies(3) || varies(4)) return multiply_widened(x);
    if (!node.has(4)) return multiply_packed(x, packed());
    // GPTQ's groups are scattered. Bringing each together keeps the weights packed.
    Shape group_of = node.constant(4).integers();
    if (std::ssize(group_of) < depth)
      fail(ErrorKind::InvalidModel, "g_idx has {} values, but K is {}", group_of.size(), depth);
    group_of.resize(depth);
    const std::optional<Shape> order = order_by_group(group_of, group_size);
    if (!order) return multiply_widened(x);
    if (std::ranges::is_sorted(*order)) return multiply_packed(x, packed());
    const Value positions = constant_of(x.graph(), Tensor::of_integers(DType::I32, {depth}, *order));
    const Value rows = packed().flatten(1);
    return multiply_packed(x.gather(x.rank() - 1, positions),
                           repack(rows, bits, *order, bits, rows.dims()[1]).reshape(packed().dims()));
  }

  const Lowering& node;
  int64_t bits, group_size, depth, columns, groups = 0;
};

void lower_matmul_nbits(Lowering& node) {
  const GroupedWeights weights(node);
  node.ignore({"accuracy_level"});  // It only allows less.
  const Value x = node.float_input(0, 1);
  node.graph().require(Condition::Kind::Equal, x.dims().back(), weights.depth, "the input's last size and K");
  Dims dims = x.rank() == 1 ? Dims{1, 1} : x.dims();
  dims.back() = weights.depth;
  const Value rows = x.cast(DType::F32).reshape(dims);
  dims.back() = weights.columns;
  const bool is_omitted = product(node.input(1).dims()) == 0;
  for (size_t i = 2; is_omitted && i < 5; ++i) node.ignore_input(i);
  Value y = is_omitted ? zeros(node.graph(), DType::F32, dims) : weights.multiply(rows);
  if (node.has(5)) y = y + node.input(5).cast(DType::F32);
  node.output((x.rank() == 1 ? y.reshape({weights.columns}) : y).cast(x.dtype()));
}

// Few backends convert small floats, so their bits look up the values.
Value gather_small_floats(Value table, int axis, Value indices) {
  Tensor codes(DType::U8, {256});
  std::iota(codes.mutable_data<uint8_t>(), codes.mutable_data<uint8_t>() + codes.size(), 0);
  Tensor values(DType::F32, {256});
  for (int64_t i = 0; i < values.size(); ++i) values.set_real(i, load_real(table.dtype(), codes.data(), i));
  const Value bytes =
      on_host({table}, {DType::U8, table.dims()}, [](std::span<const Tensor> operands, Tensor& output) {
        std::copy_n(operands[0].data(), output.size(), output.mutable_data());
      });
  return constant_of(table.graph(), values).gather(0, bytes.gather(axis, indices).cast(DType::I32));
}

// As uint8, with signed levels moved up by 8. A table of bytes holds `width` levels of `bits` in each row.
Value gather_levels(Value table, int axis, Value indices, int64_t bits, const Dim& width) {
  const int last = table.rank() - 1;
  if (table.dtype() != DType::U8) {
    table = (table.cast(DType::I8) + (is_signed(table.dtype()) ? 8 : 0)).cast(DType::U8);
    if (axis == last) return table.gather(axis, indices);
    const Dim pairs = floor_div(table.dims().back() + 1, 2);
    const Value even = table.pad(last, 0, pairs * 2 - table.dims().back(), table.scalar(0));
    table = even.slice(last, 0, pairs, 2) + even.slice(last, 1, pairs, 2) * 16;
  }
  if (axis == last) return unpack_bytes(table, bits).gather(axis, indices);
  const Value rows = unpack_bytes(table.gather(axis, indices), bits);
  table.graph().require(Condition::Kind::AtMost, width, rows.dims().back(), "the number of levels in a row");
  return rows.slice(rows.rank() - 1, 0, width);
}

// Only the gathered rows are dequantized, so the table stays packed.
void lower_gather_block_quantized(Lowering& node) {
  Graph& graph = node.graph();
  const Value table = node.input(0, 1), indices = node.input(1);
  const bool is_real = is_float(table.dtype());
  if (table.dtype() != DType::U8 && (is_real ? !is_storage_only(table.dtype()) : bits_of(table.dtype()) != 4))
    fail(ErrorKind::InvalidModel, "the table cannot be {}", name_of(table.dtype()));
  node.ignore({"bits"});  // Unless the table is of bytes.
  const int64_t bits = table.dtype() == DType::U8 ? node.integer("bits", 4) : 4;
  int64_t block_size = node.integer("block_size", 128);
  if (is_real && block_size == 0) block_size = int64_t{1} << 48;  // The whole axis.
  if ((bits != 2 && bits != 4 && bits != 8) || block_size < 1)
    fail(ErrorKind::InvalidModel, "bits is {} and block_size is {}", bits, block_size);
  const int gathered = checked_axis(node.integer("gather_axis", 0), table.rank());
  const int blocked = checked_axis(node.integer("quantize_axis", 1), table.rank());

  Dims dims = table.dims();
  if (table.dtype() == DType::U8) dims.back() = dims.back() * (8 / bits);
  Dims blocks = dims;
  blocks[blocked] = floor_div(dims[blocked] + block_size - 1, block_size);
  const Value given = node.input_of_rank(2, table.rank());
  for (int axis = 0; axis < table.rank(); ++axis) {
    if (!is_real || axis == blocked || given.dims()[axis] != 1)
      graph.require(Condition::Kind::Equal, given.dims()[axis], blocks[axis],
                    "the numbers of scales and of blocks");
  }
  auto block_numbers = [&] { return iota(graph, dims[blocked]) / static_cast<double>(block_size); };
  const Value rows = gathered == blocked ? block_numbers().gather(0, indices) : indices;
  const Value scales = given.expand(blocks).gather(gathered, rows).cast(DType::F32);
  const int axis = blocked > gathered ? blocked + indices.rank() - 1 : blocked;
  if (is_real) {
    const Value factors = gathered == blocked ? scales : scales.gather(axis, block_numbers());
    return node.output((gather_small_floats(table, gathered, indices) * factors).cast(given.dtype()));
  }
  const Value levels = gather_levels(table, gathered, indices, bits, dims.back());
  const Value zero_points =
      node.has(3) ? gather_levels(node.input_of_rank(3, table.rank()), gathered, rows, bits, blocks.back())
                        .reshape(scales.dims())
                  : levels.scalar(table.dtype() == DType::U4 ? 0 : 1 << (bits - 1)).expand(scales.dims());
  const Value y = gathered == blocked ? (levels.cast(DType::F32) - zero_points.cast(DType::F32)) * scales
                                      : Value(graph, graph.add(DequantizeLinear{{axis, block_size}},
                                                               {levels.id(), scales.id(), zero_points.id()}));
  node.output(y.cast(given.dtype()));
}

}  // namespace

void add_grouped_lowerings(Lowerings& table) {
  table["com.microsoft.MatMulNBits"] = lower_matmul_nbits;
  table["com.microsoft.GatherBlockQuantized"] = lower_gather_block_quantized;
}

}  // namespace nybble::onnx
