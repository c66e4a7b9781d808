// Walks strided operands alongside a dense output.
#pragma once

#include <span>
#include <vector>

#include "backends/plan.h"

namespace nybble::cpu {

// The output's axes, with neighbours merged wherever every operand allows. There are at least two.
struct StridedLoops {
  StridedLoops(const Shape& shape, std::span<const TensorRef> operands);

  // The position in an operand of matrix number `index`, which counts through all but the last two axes.
  int64_t matrix_offset(int64_t index, const Shape& operand_strides) const;
  int64_t matrices() const;
  int64_t rows() const { return sizes.end()[-2]; }
  int64_t columns() const { return sizes.back(); }

  Shape sizes;
  std::vector<Shape> strides;
};

// Cuts the last two axes of some loops into rectangles.
class Tiling {
 public:
  struct Tile {
    int64_t matrix, row, rows, column, columns;
  };

  Tiling(const StridedLoops& loops, int64_t rows, int64_t columns);
  // Tiles of at most `elements` that are contiguous in the output.
  Tiling(const StridedLoops& loops, int64_t elements);

  int64_t count() const { return count_; }
  Tile operator[](int64_t index) const;

 private:
  int64_t all_rows_, all_columns_, rows_, columns_, down_, across_, count_;
};

struct StridedMatrix {
  const std::byte* first;
  int64_t rows, row_stride;
  int64_t columns, column_stride;

  bool is_dense() const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }
  bool operator==(const StridedMatrix&) const = default;
};

StridedMatrix part_of(const std::byte* operand, int64_t element_size, const StridedLoops& loops, int slot,
                      const Tiling::Tile& tile);
void copy_to_dense(const StridedMatrix& matrix, int64_t element_size, std::byte* output);

}  // namespace nybble::cpu
