// Float32 matrices, multiplied by the runtime's own kernels.
#pragma once

#include "base/thread_pool.h"
#include "quantize/judge.h"

namespace nybble::quantize {

// The rows that are handled together between two matrix products.
constexpr int64_t kBlockRows = 64;

Tensor zero_matrix(int64_t rows, int64_t columns);
// A copy of rows [top, bottom) and columns [left, right).
Tensor submatrix(const Tensor& matrix, int64_t top, int64_t bottom, int64_t left, int64_t right);
Tensor transposed(const Tensor& matrix);

class LinearAlgebra {
 public:
  explicit LinearAlgebra(const Runner& runner);

  ThreadPool& threads() { return threads_; }
  Tensor multiply(const Tensor& a, const Tensor& b) const;             // a b
  Tensor multiply_transposed(const Tensor& a, const Tensor& b) const;  // a^T b
  // Overwrites the upper triangle with the U of U^T U. The size is a multiple of kStripWidth.
  // Returns false unless the matrix is positive definite.
  bool cholesky(Tensor& matrix) const;

 private:
  std::unique_ptr<Session> plain_, transposing_;
  ThreadPool threads_;
};

}  // namespace nybble::quantize
