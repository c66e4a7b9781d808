// Operators on codes that share words: Pack, Unpack and DequantizePacked.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "onnx/lower/lowering.h"
#include "onnx/packed_formats.h"

namespace nybble::onnx {
namespace {

Dim parts_of(const Dim& total, int64_t part) { return floor_div(total + part - 1, part); }

// The codes of a group are the digits of one field, lowest first.
struct Coding {
  explicit Coding(const Lowering& node) {
    const bool by_bits = node.attribute("bits") != nullptr;
    radix = by_bits ? int64_t{1} << std::clamp<int64_t>(node.integer("bits"), 0, 9) : node.integer("radix");
    const int64_t count = by_bits ? 1 : node.integer("group_size");
    int64_t limit = 1;
    bool fits = radix >= 2 && radix <= 256 && count >= 1;
    while (fits && std::ssize(powers) < count) {
      powers.push_back(limit);
      fits = !__builtin_mul_overflow(limit, radix, &limit);
    }
    if (!fits)
      fail(ErrorKind::InvalidModel,
           "needs bits from 1 to 8, or a radix from 2 to 256 whose groups fit int64");
    bits = std::bit_width<uint64_t>(limit - 1);
  }

  DType dtype() const { return bits > 32 ? DType::U64 : DType::U32; }
  Value place_values(Graph& graph) const {
    return constant_of(graph, Tensor::of_integers(dtype(), {std::ssize(powers)}, powers));
  }

  int64_t radix;
  Shape powers;
  int64_t bits;  // Of a field.
};

// Rows [R,N] as [R, N / size, size], filled up with zeros.
Value in_groups(Value rows, int64_t size) {
  const Dim groups = parts_of(rows.dims()[1], size);
  return rows.pad(1, 0, groups * size - rows.dims()[1], rows.scalar(0))
      .reshape({rows.dims()[0], groups, size});
}

// Reads rows of fields of `from` bits as `count` fields of `to` bits. Their overlaps repeat with a short
// period.
Value refield(Value rows, int64_t from, int64_t to, const Dim& count) {
  const int64_t period = std::lcm(from, to);
  const Value periods = in_groups(rows, period / from);
  const Value mask = size_scalar(rows.graph(), INT64_MAX >> (63 - to)).cast(rows.dtype());
  std::vector<Value> fields;
  for (int64_t start = 0; start < period; start += to) {
    Value field = rows.scalar(0);
    for (int64_t i = start / from; i * from < start + to; ++i) {
      const int shift = static_cast<int>(i * from - start);
      field =
          field.apply(Or, periods.pick(2, i).apply(shift < 0 ? Div : Mul, std::ldexp(1, std::abs(shift))));
    }
    fields.push_back(field.apply(And, mask));
  }
  return stack(fields, 2).flatten(1).slice(1, 0, count);
}

// Applies `convert` to the lines along the node's axis, as rows.
void output_by_rows(Lowering& node, DType dtype, const std::function<Value(Value)>& convert) {
  const Value given = node.input(0, 1);
  const int axis = checked_axis(node.integer("axis", -1), given.rank()), last = given.rank() - 1;
  const Value x = given.move_axis(axis, last);
  const Value rows = convert(x.flatten(last)).cast(dtype);
  Dims dims = x.dims();
  dims.back() = rows.dims()[1];
  node.output(rows.reshape(dims).move_axis(last, axis));
}

void require_words(DType codes, DType words) {
  if (codes != DType::U8 || (words != DType::U8 && words != DType::U32))
    fail(ErrorKind::InvalidModel, "codes must be uint8, and words uint8 or uint32");
}

void lower_pack(Lowering& node) {
  const Coding coding(node);
  const DType dtype = dtype_of(node.integer("output_type", static_cast<int64_t>(DType::U8)));
  require_words(node.input(0).dtype(), dtype);
  output_by_rows(node, dtype, [&](Value rows) {
    const Value digits = in_groups(rows.cast(coding.dtype()), std::ssize(coding.powers));
    const Value fields = (digits * coding.place_values(node.graph())).reduce(Reduction::Sum, {2}).pick(2, 0);
    return refield(fields, coding.bits, bits_of(dtype),
                   parts_of(fields.dims()[1] * coding.bits, bits_of(dtype)));
  });
}

void lower_unpack(Lowering& node) {
  const Coding coding(node);
  require_words(DType::U8, node.input(0).dtype());
  node.graph().require(Condition::Kind::AtMost, 0, node.size(1), "the count");
  const Dim count = max(node.size(1), 0);
  const Dim groups = parts_of(count, std::ssize(coding.powers));
  output_by_rows(node, DType::U8, [&](Value rows) {
    const int word_bits = bits_of(rows.dtype());
    node.graph().require(Condition::Kind::Equal, rows.dims()[1], parts_of(groups * coding.bits, word_bits),
                         "the numbers of words given and needed");
    const Value fields = refield(rows.cast(coding.dtype()), word_bits, coding.bits, groups);
    const Value digits = fields.unsqueeze(2) / coding.place_values(node.graph());
    return digits.apply(Remainder, static_cast<double>(coding.radix)).flatten(1).slice(1, 0, count);
  });
}

void lower_dequantize_packed(Lowering& node) {
  const BlockFormat& format = block_format_named(node.string("format", ""));
  const Value bytes = node.input_of_rank(0, 1);
  const Shape shape = node.integers("shape");
  if (bytes.dtype() != DType::U8 || shape.empty() || shape.back() % format.elements != 0)
    fail(ErrorKind::InvalidModel, "needs uint8, and a shape that ends in whole blocks of {}",
         format.elements);
  node.graph().require(Condition::Kind::Equal, bytes.dims()[0],
                       element_count(shape) / format.elements * format.bytes,
                       "the numbers of bytes given and needed");
  const Value values = on_host({bytes}, {DType::F32, to_dims(shape)},
                               [&format](std::span<const Tensor> operands, Tensor& output) {
                                 decode_blocks(format, operands[0], output);
                               });
  node.output(values.cast(dtype_of(node.integer("output_dtype", 1))));
}

}  // namespace

void add_packed_lowerings(Lowerings& table) {
  table["Pack"] = lower_pack;
  table["Unpack"] = lower_unpack;
  table["DequantizePacked"] = lower_dequantize_packed;
}

}  // namespace nybble::onnx
