#include "backends/cpu/ops/strided_loops.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace nybble::cpu {
namespace {

template <class T>
void copy_elements(const StridedMatrix& matrix, std::byte* output) {
  const auto [first, rows, row_stride, columns, column_stride] = matrix;
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = reinterpret_cast<const T*>(first) + r * row_stride;
    T* to = reinterpret_cast<T*>(output) + r * columns;
    if (column_stride == 0) {
      std::fill_n(to, columns, T{*from});
    } else if (column_stride == 1 && columns > 4) {
      std::memcpy(to, from, columns * sizeof(T));
    } else {
      for (int64_t c = 0; c < columns; ++c) to[c] = from[c * column_stride];
    }
  }
}

}  // namespace

StridedLoops::StridedLoops(const Shape& shape, std::span<const TensorRef> operands)
    : strides(operands.size()) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool merges = !sizes.empty();
    for (size_t i = 0; merges && i < operands.size(); ++i)
      merges = strides[i].back() == operands[i].strides[axis] * shape[axis];
    if (!merges) sizes.push_back(1);
    sizes.back() *= shape[axis];
    for (size_t i = 0; i < operands.size(); ++i) {
      strides[i].resize(sizes.size());
      strides[i].back() = operands[i].strides[axis];
    }
  }
  while (sizes.size() < 2) {
    sizes.insert(sizes.begin(), 1);
    for (Shape& operand : strides) operand.insert(operand.begin(), 0);
  }
}

int64_t StridedLoops::matrix_offset(int64_t index, const Shape& operand_strides) const {
  int64_t offset = 0;
  for (size_t axis = sizes.size() - 2; index != 0; index /= sizes[axis]) {
    --axis;
    offset += index % sizes[axis] * operand_strides[axis];
  }
  return offset;
}

int64_t StridedLoops::matrices() const { return element_count(std::span(sizes).first(sizes.size() - 2)); }

Tiling::Tiling(const StridedLoops& loops, int64_t rows, int64_t columns)
    : all_rows_(loops.rows()),
      all_columns_(loops.columns()),
      rows_(rows),
      columns_(columns),
      down_(ceil_div(all_rows_, rows)),
      across_(ceil_div(all_columns_, columns)),
      count_(loops.matrices() * down_ * across_) {}

// Rows are joined only when they are short: a single row of any operand is more often dense.
Tiling::Tiling(const StridedLoops& loops, int64_t elements)
    : Tiling(loops, loops.columns() * 2 > elements ? 1 : elements / loops.columns(), elements) {}

Tiling::Tile Tiling::operator[](int64_t index) const {
  const int64_t band = index / across_;
  const int64_t row = band % down_ * rows_;
  const int64_t column = index % across_ * columns_;
  return {band / down_, row, std::min(rows_, all_rows_ - row), column,
          std::min(columns_, all_columns_ - column)};
}

StridedMatrix part_of(const std::byte* operand, int64_t element_size, const StridedLoops& loops, int slot,
                      const Tiling::Tile& tile) {
  const Shape& strides = loops.strides[slot];
  const int64_t row_stride = strides.end()[-2];
  const int64_t first =
      loops.matrix_offset(tile.matrix, strides) + tile.row * row_stride + tile.column * strides.back();
  return {operand + first * element_size, tile.rows, row_stride, tile.columns, strides.back()};
}

void copy_to_dense(const StridedMatrix& matrix, int64_t element_size, std::byte* output) {
  switch (element_size) {
    case 1: return copy_elements<uint8_t>(matrix, output);
    case 2: return copy_elements<uint16_t>(matrix, output);
    case 4: return copy_elements<uint32_t>(matrix, output);
    default: return copy_elements<uint64_t>(matrix, output);
  }
}

}  // namespace nybble::cpu
