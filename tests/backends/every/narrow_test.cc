// Weights and caches that are stored in fewer bits than they are multiplied in.
#include <cmath>

#include "backends/every/support.h"
#include "base/arithmetic.h"
#include "ir/attention.h"

namespace nybble {
namespace {

using enum DType;

TEST(Narrow, WeightsOfFloatProducts) {
  Random random(1);
  Operands test;
  auto add = [&](const Op& op, const Shape& input, DType dtype, const Shape& weights, int64_t channels) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = test.input(random_tensor(random, F32, input));
    operands[kGemmWeights] = add_constant(test.graph, random_tensor(random, dtype, weights));
    if (dtype != BF16)
      operands[kGemmScale] = add_constant(test.graph, random_tensor(random, F32, {channels}));
    if (dtype == U8)
      operands[kGemmZeroPoints] = add_constant(test.graph, random_tensor(random, I32, {channels}, 100, 150));
    test.output(test.graph.add(op, operands));
  };
  const Window window = {WindowAxis{3, 1, 1, 1, 1}, WindowAxis{3, 1, 1, 1, 1}};
  for (const DType dtype : {F16, BF16, I8, U8}) {
    add(MatMul{}, {1, 203}, dtype, {203, 77}, 77);
    add(MatMul{.transposed_weights = true}, {29, 203}, dtype, {77, 203}, 77);
    add(Conv{window}, {1, 19, 21, 32}, dtype, {35, 3, 3, 32}, 35);  // Winograd, on the CPU.
    add(Conv{window, 2}, {1, 5, 6, 6}, dtype, {10, 3, 3, 3}, 10);
    add(Conv{window, 12}, {1, 5, 6, 12}, dtype, {12, 3, 3, 1}, 12);
  }
  EXPECT_TRUE(matches_everywhere(test.graph, test.inputs));
}

TEST(Narrow, CachesAreWrittenAndRead) {
  Random random(2);
  for (const DType dtype : {F16, BF16, I8}) {
    for (const int64_t queries : {1, 21}) {
      Operands test;
      constexpr int64_t kRows = 203;
      const int64_t depth = dtype == BF16 ? 7 : 20;
      const NodeId kept = test.input(Tensor::of_integers(I32, {2}, Shape{0, 0}));
      std::vector<NodeId> operands = {test.input(random_tensor(random, F32, {2, 4, queries, depth}))};
      for (int i = 0; i < 2; ++i) {
        // Values that no rounding can take two ways.
        Tensor rows = random_tensor(random, F32, {2, 2, kRows, depth});
        for (int64_t k = 0; k < rows.size(); ++k)
          rows.set_real(
              k, (k % depth == 3 ? 127 : std::round(rows.real(k) * 127) + 0.2) / (64 << k / depth % 3));
        const NodeId cache = test.input(
            random_tensor(random, dtype, {2, 2, kRows, depth + (dtype == I8 ? kRowScaleBytes : 0)}));
        operands.push_back(test.graph.add(Append{kRows, true}, {test.input(rows), kept, cache}));
      }
      test.output(
          add_attention(test.graph, {.scale = 0.4F, .left_window = 195, .right_window = 0}, operands));
      EXPECT_TRUE(matches_everywhere(test.graph, test.inputs)) << name_of(dtype);
    }
  }
}

TEST(Narrow, RowsMeetTheirOwnExperts) {
  Random random(3);
  Operands test;
  auto constant = [&](DType dtype, const Shape& shape, double low, double high) {
    return add_constant(test.graph, random_tensor(random, dtype, shape, low, high));
  };
  for (const int64_t rows : {1, 5, 301}) {
    for (const auto [bits, depth] : {std::pair{0, 37}, {0, 64}, {2, 64}, {4, 75}, {8, 96}}) {
      const Shape groups = {3, 21, ceil_div(depth, 32)};
      std::vector<NodeId> operands = {test.input(random_tensor(random, F32, {rows, depth})),
                                      test.input(random_tensor(random, I32, {rows}, 0, 2)), kAbsent, kAbsent,
                                      kAbsent};
      operands[kRoutedWeights] = bits == 0 ? constant(depth == 37 ? F32 : F16, {3, 21, depth}, -1, 1)
                                           : constant(U8, {3, 21, groups[2], 4 * bits}, 0, 255);
      if (bits > 0) operands[kRoutedScales] = constant(F32, groups, -1, 1);
      if (bits == 4) operands[kRoutedZeroPoints] = constant(U8, groups, 0, 15);
      test.output(test.graph.add(RoutedMatMul{bits, 32}, operands));
    }
  }
  EXPECT_TRUE(matches_everywhere(test.graph, test.inputs));
}

}  // namespace
}  // namespace nybble
