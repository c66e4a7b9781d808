#include "quantize/linear_algebra.h"

#include <algorithm>
#include <cmath>

#include "onnx/writer.h"
#include "quantize/lanes.h"

namespace nybble::quantize {
namespace {

std::unique_ptr<Session> open_gemm(const Runner& runner, int64_t transposes) {
  onnx::ModelWriter writer(13);
  for (const char* name : {"a", "b"}) writer.add_input(onnx::value_info(name, DType::F32, {-1, -1}));
  writer.add_node({"Gemm", {"a", "b"}, {"y"}, {{"transA", transposes}}});
  writer.add_output({"y"});
  return runner.open(onnx::read_model_bytes(writer.bytes()), {"y"});
}

}  // namespace

Tensor zero_matrix(int64_t rows, int64_t columns) {
  Tensor matrix(DType::F32, {rows, columns});
  std::fill_n(matrix.mutable_data<float>(), matrix.size(), 0);
  return matrix;
}

Tensor submatrix(const Tensor& matrix, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  Tensor part(DType::F32, {bottom - top, right - left});
  for (int64_t row = top; row < bottom; ++row) {
    std::copy_n(matrix.data<float>() + row * matrix.shape()[1] + left, right - left,
                part.mutable_data<float>() + (row - top) * (right - left));
  }
  return part;
}

Tensor transposed(const Tensor& matrix) {
  constexpr int64_t kTile = 16;  // A cache line.
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Tensor result(DType::F32, {columns, rows});
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + kTile, rows); ++row)
        result.mutable_data<float>()[column * rows + row] = matrix.data<float>()[row * columns + column];
    }
  }
  return result;
}

LinearAlgebra::LinearAlgebra(const Runner& runner)
    : plain_(open_gemm(runner, 0)), transposing_(open_gemm(runner, 1)), threads_(runner.threads()) {}

Tensor LinearAlgebra::multiply(const Tensor& a, const Tensor& b) const {
  return plain_->run({{"a", a}, {"b", b}})[0];
}

Tensor LinearAlgebra::multiply_transposed(const Tensor& a, const Tensor& b) const {
  return transposing_->run({{"a", a}, {"b", b}})[0];
}

bool LinearAlgebra::cholesky(Tensor& matrix) const {
  const int64_t size = matrix.shape()[0];
  auto* values = matrix.mutable_data<float>();
  for (int64_t top = 0; top < size; top += kBlockRows) {
    const int64_t bottom = std::min(top + kBlockRows, size);
    const Tensor earlier = top == 0 ? zero_matrix(bottom, size)
                                    : multiply_transposed(submatrix(matrix, 0, top, top, bottom),
                                                          submatrix(matrix, 0, top, top, size));
    for (int64_t k = top; k < bottom; ++k) {
      float* row = values + k * size;
      for (int64_t j = top; j < size; j += kLanes)
        lanes_at(row + j) -= lanes_at(earlier.data<float>() + (k - top) * (size - top) + (j - top));
      float factors[kBlockRows];
      for (int64_t j = top; j < k; ++j) factors[j - top] = -values[j * size + k];
      const int64_t left = k - k % kStripWidth;
      for (int64_t j = left; j < size; j += kStripWidth)
        add_rows(row + j, factors, values + top * size + j, k - top, size);
      if (!(row[k] > 0)) return false;
      std::fill(row, row + k, 0);
      const float reciprocal = 1 / std::sqrt(row[k]);
      for (int64_t j = left; j < size; j += kLanes) lanes_at(row + j) *= reciprocal;
    }
  }
  return true;
}

}  // namespace nybble::quantize
