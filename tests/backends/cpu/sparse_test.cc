// Products after a ReLU, which skip its zeros if there are enough.
#include <cmath>
#include <cstring>

#include "backends/cpu/cpu_check.h"

namespace nybble {
namespace {

class SparseProducts : public CpuTest {
 protected:
  // After a ReLU, about `density` of it is not zero.
  Tensor mostly_negative(const Shape& shape, double density) {
    return random_tensor(random_, DType::F32, shape, 1 - 1 / density, 1);
  }
  double random_density() { return one_of({0.001, 0.03, 0.1, 0.3, 0.9}); }
  NodeId relu(const Tensor& x) { return apply(graph_, Opcode::Max, input(x), 0); }

  Tensor weights(const Shape& shape, int64_t depth) {
    const double size = 6 / std::sqrt(depth);
    return random_tensor(random_, DType::F32, shape, -size, size);
  }

  template <class Product>
  NodeId finished(Product op, NodeId x, const Tensor& weights) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x;
    operands[kGemmWeights] = add_constant(graph_, weights);
    const Shape shape = *known_shape(graph_.dims(graph_.add(op, operands)));
    if (sometimes()) operands[kGemmBias] = constant(DType::F32, {shape.back()}, -1, 1);
    if (sometimes()) operands[kGemmResidual] = input(DType::F32, shape);
    op.epilogue = {.activation = one_of({Activation::None, Activation::Clamp, Activation::Gelu}),
                   .clamp_low = -0.5,
                   .clamp_high = 2};
    return graph_.add(op, operands);
  }
};

TEST_F(SparseProducts, OfMatrices) {
  for (int i = 0; i < 60; ++i) {
    const int64_t rows = i % 5 == 0 ? between(1, 3) : between(17, i % 5 == 1 ? 300 : 60);
    const int64_t columns = one_of({8, 16}) * between(8, 24);
    const int64_t depth = std::max<int64_t>(600000 / rows / columns, 32) + between(0, 70);
    const bool transposed = sometimes();
    const Tensor w = weights(transposed ? Shape{columns, depth} : Shape{depth, columns}, depth);
    ASSERT_TRUE(
        matches(finished(MatMul{transposed}, relu(mostly_negative({rows, depth}, random_density())), w)))
        << i;
  }
}

// Every third would otherwise use Winograd.
TEST_F(SparseProducts, OfConvolutions) {
  for (int i = 0; i < 36; ++i) {
    const Shape shape = {one_of({1, 2}), between(7, 12), between(8, 14), i % 3 == 0 ? 48 : between(32, 70)};
    const WindowAxis same{.size = 3, .pad_before = 1, .pad_after = 1};
    const Window window =
        i % 3 == 0 ? Window{same, same} : Window{random_window_axis(shape[1]), random_window_axis(shape[2])};
    const Shape kernel = {16 * between(4, 9), window[0].size, window[1].size, shape[3]};
    const Tensor w = weights(kernel, element_count(kernel) / kernel[0]);
    ASSERT_TRUE(matches(finished(Conv{window}, relu(mostly_negative(shape, random_density())), w))) << i;
  }
}

TEST_F(SparseProducts, AtTheEndOfAChain) {
  for (const int64_t side : {7, 14, 29}) {
    const Conv clamped{.epilogue = {.activation = Activation::Clamp, .clamp_low = 0, .clamp_high = 6}};
    const NodeId x = input(DType::F32, {1, side, side, 9});
    const NodeId wide = add_gemm(graph_, clamped, x, add_constant(graph_, weights({200, 1, 1, 9}, 9)));
    const WindowAxis same{.size = 3, .pad_before = 1, .pad_after = 1};
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = wide;
    operands[kGemmWeights] = constant(DType::F32, {200, 3, 3, 1}, -0.5, 0.5);
    operands[kGemmBias] = constant(DType::F32, {200}, -4, -1);
    const NodeId filtered = graph_.add(Conv{{same, same}, 200, 0, clamped.epilogue}, operands);
    EXPECT_TRUE(matches_when_fused(
        add_gemm(graph_, Conv{}, filtered, add_constant(graph_, weights({96, 1, 1, 200}, 200))), "pointwise",
        1));
  }
}

TEST_F(SparseProducts, GiveTheBitsOfTheDenseOnes) {
  Tensor x = mostly_negative({53, 203}, 0.2);
  for (int64_t i = 0; i < x.size(); ++i) x.set_real(i, std::max(x.real(i), 0.0));
  const Tensor w = weights({203, 208}, 203);
  const auto product_of = [&](NodeId rows) {
    return results(add_gemm(graph_, MatMul{}, rows, add_constant(graph_, w)));
  };
  const std::vector<Tensor> dense = product_of(input(x)), sparse = product_of(relu(x));
  for (size_t set = 0; set < dense.size(); ++set)
    EXPECT_EQ(std::memcmp(dense[set].data(), sparse[set].data(), dense[set].byte_size()), 0) << set;
}

TEST_F(SparseProducts, DoNotSampleAnImageThatIsAllPadding) {
  const WindowAxis padded{.pad_before = 8, .pad_after = 8};
  const NodeId x = relu(Tensor(DType::F32, {1, 0, 4, 64}));
  EXPECT_TRUE(matches(finished(Conv{{padded, padded}}, x, weights({128, 1, 1, 64}, 64))));
}

TEST_F(SparseProducts, KeepWhatIsNotFinite) {
  for (const float special : {NAN, INFINITY}) {
    for (const bool in_weights : {false, true}) {
      Tensor x = mostly_negative({40, 150}, 0.05), w = weights({150, 128}, 150);
      (in_weights ? w : x).set_real(between(0, x.size() - 1), special);
      EXPECT_TRUE(matches(add_gemm(graph_, MatMul{}, relu(x), add_constant(graph_, w))));
    }
  }
}

}  // namespace
}  // namespace nybble
