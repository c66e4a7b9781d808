#include <algorithm>

#include "backends/indices.h"
#include "backends/reference/kernels.h"

namespace nybble::reference {
namespace {

// Calls visit(offset, count, stride) for each run along the last axis of the elements [begin, end).
template <class Visit>
void for_each_run(const Strided& x, int64_t begin, int64_t end, Visit visit) {
  const int64_t row = x.shape.empty() ? 1 : x.shape.back();
  while (begin < end) {
    int64_t offset = x.first;
    int64_t rest = begin;
    for (size_t axis = x.shape.size(); axis-- > 0; rest /= x.shape[axis])
      offset += rest % x.shape[axis] * x.strides[axis];
    const int64_t count = std::min(row - begin % row, end - begin);
    visit(offset, count, x.shape.empty() ? 0 : x.strides.back());
    begin += count;
  }
}

template <class T>
void copy_elements(const Operand& x, Tensor& output) {
  T* next = output.mutable_data<T>();
  for_each_run(x, 0, output.size(), [&](int64_t offset, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; ++i) *next++ = static_cast<const T*>(x.data)[offset + i * stride];
  });
}

}  // namespace

std::vector<int64_t> Operand::offsets(int64_t begin, int64_t end) const {
  std::vector<int64_t> result(end - begin);
  int64_t* next = result.data();
  for_each_run(*this, begin, end, [&](int64_t offset, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; ++i) *next++ = offset + i * stride;
  });
  return result;
}

std::vector<double> Operand::reals() const {
  std::vector<double> values;
  if (!present) return values;
  values.reserve(element_count(shape));
  for_each_run(*this, 0, element_count(shape), [&](int64_t offset, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; ++i) values.push_back(load_real(dtype, data, offset + i * stride));
  });
  return values;
}

std::vector<int64_t> Operand::integers() const {
  std::vector<int64_t> values = offsets(0, present ? element_count(shape) : 0);
  for (int64_t& value : values) value = load_integer(dtype, data, value);
  return values;
}

void compute(const Copy&, Operands operands, Tensor& output) {
  switch (size_of(output.dtype())) {
    case 1: return copy_elements<uint8_t>(operands[0], output);
    case 2: return copy_elements<uint16_t>(operands[0], output);
    case 4: return copy_elements<uint32_t>(operands[0], output);
    default: return copy_elements<uint64_t>(operands[0], output);
  }
}

void compute(const Concat& op, Operands operands, Tensor& output) {
  std::byte* next = output.mutable_data();
  for (int64_t outer = 0; outer < span_of(output.shape(), 0, op.axis); ++outer) {
    for (const Operand& piece : operands) {
      const int64_t bytes = span_of(piece.shape, op.axis) * size_of(piece.dtype);
      next = std::copy_n(static_cast<const std::byte*>(piece.data) + outer * bytes, bytes, next);
    }
  }
}

static void convert_row(std::span<const float> row, DType dtype, std::byte* target) {
  double peak = 0;
  for (const float x : row) peak = apply_real(Opcode::Max, peak, std::abs(x));
  const float scale = static_cast<float>(peak) / 127;
  for (int64_t i = 0; i < std::ssize(row); ++i)
    store_real(dtype, target, i,
               dtype != DType::I8 ? row[i]
               : scale > 0        ? static_cast<double>(quantize(row[i], scale, 0, dtype))
                                  : 0);
  if (dtype == DType::I8) std::memcpy(target + row.size(), &scale, sizeof scale);
}

void compute(const Append& op, Operands operands, Tensor& output) {
  const Shape& shape = output.shape();
  const int64_t element = size_of(output.dtype());
  const std::vector<int64_t> kept = operands[1].integers();
  for (int64_t row = 0; row < span_of(shape, 0, 3); ++row) {
    const int64_t sequence = row / shape[2] / shape[1];
    const int64_t first_new = std::max<int64_t>(kept[sequence], 0);
    const bool is_old = row % shape[2] < first_new;
    if (is_old && op.in_place) continue;
    const Operand& source = operands[is_old ? 2 : 0];
    const int64_t position = row % shape[2] - (is_old ? 0 : first_new);
    std::byte* target = output.mutable_data() + row * shape[3] * element;
    if (source.present && position < source.shape[2]) {
      const int64_t offset = source.first + sequence * source.strides[0] +
                             row / shape[2] % shape[1] * source.strides[1] + position * source.strides[2];
      if (source.dtype == output.dtype()) {
        std::copy_n(static_cast<const std::byte*>(source.data) + offset * element, shape[3] * element,
                    target);
      } else {
        convert_row({static_cast<const float*>(source.data) + offset, static_cast<size_t>(source.shape[3])},
                    output.dtype(), target);
      }
    } else if (!op.in_place) {
      std::fill_n(target, shape[3] * element, std::byte{});
    }
  }
}

void compute(const Scatter& op, Operands operands, Tensor& output) {
  static constexpr std::array kOpcodes = {Opcode::Load, Opcode::Add, Opcode::Mul, Opcode::Max, Opcode::Min};
  compute(Copy{}, operands, output);
  const int64_t width = output.shape()[1];
  const int64_t bytes = width * size_of(output.dtype());
  const auto* update = static_cast<const std::byte*>(operands[2].data);
  for (int64_t index : operands[1].integers()) {
    const int64_t row = checked_index(index, output.shape()[0]);
    if (op.combining == Combining::Replace) {
      std::copy_n(update, bytes, output.mutable_data() + row * bytes);
    } else {
      for (int64_t i = 0; i < width; ++i)
        combine(kOpcodes[static_cast<size_t>(op.combining)], output, row * width + i, update, i);
    }
    update += bytes;
  }
}

void compute(const Gather& op, Operands operands, Tensor& output) {
  const Operand& x = operands[0];
  const int64_t size = x.shape[op.axis];
  const int64_t bytes = span_of(x.shape, op.axis + 1) * size_of(x.dtype);
  const std::vector<int64_t> indices = operands[1].integers();
  std::byte* next = output.mutable_data();
  for (int64_t outer = 0; outer < span_of(x.shape, 0, op.axis); ++outer) {
    for (int64_t index : indices) {
      const int64_t row = outer * size + checked_index(index, size, op.complaint);
      next = std::copy_n(static_cast<const std::byte*>(x.data) + row * bytes, bytes, next);
    }
  }
}

}  // namespace nybble::reference
