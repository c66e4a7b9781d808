// ONNX Runtime's operators on weights that are quantized in groups.
#include <bit>

#include "base/arithmetic.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// Several zero points share a byte, low bits first, and each row of them starts a new byte.
Value unpack_zero_points(const Lowering& node, int bits, int64_t rows, int64_t groups) {
  const int64_t row_bytes = ceil_div(groups * bits, 8);
  const Value packed = node.input(3).reshape({rows, row_bytes});
  Graph& graph = node.graph();
  Tensor unpacked(DType::U8, {rows, groups});
  const Tensor bytes = graph.constant(packed.id());
  for (int64_t i = 0; i < unpacked.size(); ++i) {
    const int64_t bit = i % groups * bits;
    unpacked.mutable_data<uint8_t>()[i] =
        (bytes.data<uint8_t>()[i / groups * row_bytes + bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
  }
  return {graph, add_constant(graph, unpacked)};
}

void lower_matmul_nbits(Lowering& node) {
  Graph& graph = node.graph();
  const int64_t bits = node.integer("bits", 4);
  const int64_t group_size = node.integer("block_size");
  const int64_t depth = node.integer("K");
  const int64_t columns = node.integer("N");
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::Unsupported, "{}-bit weights are not supported", bits);
  if (group_size < 16 || group_size > 1 << 24 || !std::has_single_bit<uint64_t>(group_size)) {
    fail(ErrorKind::InvalidModel, "block_size is {}, but must be a power of two, 16 or more", group_size);
  }
  if (element_count(Shape{depth, columns}) == 0) fail(ErrorKind::InvalidModel, "K and N must be positive");
  if (node.flag("weight_prepacked")) fail(ErrorKind::Unsupported, "weight_prepacked is a layout of CUDA's");
  for (size_t i : {1, 2, 3}) {
    if (node.has(i) && !node.input(i).is_constant())
      fail(ErrorKind::Unsupported, "weights, scales and zero points must be constant");
  }
  const int64_t groups = ceil_div(depth, group_size);
  const Value x = node.float_input(0, 1);
  graph.require(Condition::Kind::Equal, x.dims().back(), depth, "the input's last size and K");
  Dims dims = x.rank() == 1 ? Dims{1, 1} : x.dims();
  dims.back() = depth;

  std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
  operands[kGemmInput] = x.cast(DType::F32).reshape(dims).id();
  operands[kGemmWeights] = node.input(1).reshape({columns, groups, group_size * bits / 8}).id();
  operands[kGemmGroupScales] = node.input(2).cast(DType::F32).reshape({columns, groups}).id();
  if (node.has(3)) {
    const bool packed = node.input(3).dtype() == DType::U8;
    operands[kGemmZeroPoints] = (packed ? unpack_zero_points(node, static_cast<int>(bits), columns, groups)
                                        : node.input(3).cast(DType::F32).reshape({columns, groups}))
                                    .id();
  }
  Value y(graph, graph.add(QuantizedMatMul{static_cast<int>(bits), group_size,
                                           node.integer("accuracy_level", 0) == 4},
                           operands));
  if (node.has(5)) y = y + node.input(5).cast(DType::F32);
  node.output((x.rank() == 1 ? y.reshape({columns}) : y).cast(x.dtype()));
}

// The levels in each byte, low bits first, along the last axis.
Value unpack_bytes(Value bytes, int64_t bits) {
  Tensor divisors(DType::U8, {8 / bits});
  for (int64_t i = 0; i < divisors.size(); ++i) divisors.set_integer(i, 1 << (i * bits));
  Dims dims = bytes.dims();
  dims.back() = dims.back() * divisors.size();
  const Value shifted =
      bytes.unsqueeze(bytes.rank()) / Value(bytes.graph(), add_constant(bytes.graph(), divisors));
  return shifted.apply(Opcode::And, (1 << bits) - 1).reshape(dims);
}

// Only the gathered rows are dequantized, so the table stays packed.
void lower_gather_block_quantized(Lowering& node) {
  Value table = node.input(0, 2);
  const int last = table.rank() - 1;
  node.ignore({"bits"});  // Unless the table is of bytes.
  const int64_t bits = table.dtype() == DType::U8 ? node.integer("bits", 4) : 4;
  const int64_t block_size = node.integer("block_size", 128);
  if (checked_axis(node.integer("gather_axis", 0), table.rank()) != 0 ||
      checked_axis(node.integer("quantize_axis", 1), table.rank()) != last) {
    fail(ErrorKind::Unsupported, "only gathering on the first axis, with blocks on the last, is supported");
  }
  if ((bits != 2 && bits != 4 && bits != 8) || block_size < 1)
    fail(ErrorKind::InvalidModel, "bits is {} and block_size is {}", bits, block_size);
  // A table of a 4-bit type is paired into bytes, with signed levels moved up by 8.
  auto as_bytes = [&](Value x) {
    if (x.dtype() == DType::U8) return x;
    const Dim pairs = floor_div(x.dims().back() + 1, 2);
    const Value levels = (x.cast(DType::I8) + (is_signed(x.dtype()) ? 8 : 0)).cast(DType::U8);
    const Value even = levels.pad(last, 0, pairs * 2 - x.dims().back(), levels.scalar(0));
    return even.slice(last, 0, pairs, 2) + even.slice(last, 1, pairs, 2) * 16;
  };
  auto rows_of = [&](Value x, const Dim& width) {
    const Value rows = unpack_bytes(as_bytes(x).gather(0, node.input(1)), bits);
    return rows.slice(rows.rank() - 1, 0, width);
  };
  const Value scales = node.input_of_rank(2, table.rank()).gather(0, node.input(1));
  const Dim width = table.dims().back() * (table.dtype() == DType::U8 ? 8 / bits : 1);
  node.graph().require(Condition::Kind::Equal, scales.dims().back(),
                       floor_div(width + block_size - 1, block_size), "the numbers of scales and of blocks");
  const Value levels = rows_of(table, width);
  const Value zero_points =
      node.has(3) ? rows_of(node.input_of_rank(3, table.rank()), scales.dims().back())
                  : levels.scalar(table.dtype() == DType::U4 ? 0 : 1 << (bits - 1)).expand(scales.dims());
  const DequantizeLinear op{{levels.rank() - 1, block_size}};
  node.output(
      Value(node.graph(), node.graph().add(op, {levels.id(), scales.cast(DType::F32).id(), zero_points.id()}))
          .cast(scales.dtype()));
}

}  // namespace

void add_grouped_lowerings(Lowerings& table) {
  table["com.microsoft.MatMulNBits"] = lower_matmul_nbits;
  table["com.microsoft.GatherBlockQuantized"] = lower_gather_block_quantized;
}

}  // namespace nybble::onnx
