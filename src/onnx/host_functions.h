// What the operators of lower/host.cc and lower/random.cc compute. This runs with the model, so unlike the
// lowerings it is fully optimised.
#pragma once

#include <mutex>
#include <random>
#include <utility>

#include "base/tensor.h"

namespace nybble::onnx {

// Row-major positions.
Shape find_nonzero(const Tensor& x);

struct Suppression {
  bool centred;        // A box is its centre and its size, and not two corners.
  int64_t most_boxes;  // Of a class.
  double largest_overlap;
  double least_score;
};

// From boxes [batch, count, 4] and scores [batch, class, count], the positions of the scores that stay.
Shape suppress(const Tensor& boxes, const Tensor& scores, const Suppression& settings);

// For each row of a matrix, the first row that equals it; and those first rows, sorted by their values.
std::pair<Shape, Shape> group_rows(const Tensor& x);

void find_determinants(const Tensor& matrices, Tensor& output);

// From float32 images [B,C,H,W] and boxes [R,5], the maximum of each bin of the output [R,C,h,w].
void pool_regions(const Tensor& images, const Tensor& boxes, float scale, Tensor& output);

// For each of the draws [B,N], from 0 to 1, the class in whose share of the running totals [B,C] it falls.
void find_classes(const Tensor& totals, const Tensor& draws, Tensor& output);

enum class Distribution { Normal, Uniform };

// Threads may share one.
class RandomStream {
 public:
  explicit RandomStream(uint64_t seed) : engine_(seed) {}

  void fill(Distribution distribution, Tensor& output);  // Of float32.

 private:
  std::mutex mutex_;
  std::mt19937_64 engine_;
};

}  // namespace nybble::onnx
