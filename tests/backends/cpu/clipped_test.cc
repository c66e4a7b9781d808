// 8-bit products of input that crowds into a part of its range, as activations do.
#include <algorithm>

#include "backends/cpu/conv/input_window.h"
#include "backends/cpu/cpu_check.h"

namespace nybble {
namespace {

class CrowdedInput : public CpuTest {
 protected:
  DType byte_type() { return one_of({DType::U8, DType::I8}); }

  // Most values lie in a window, often at its ends.
  Tensor crowded(DType dtype, const Shape& shape, int64_t span, int64_t one_outlier_in) {
    Tensor x(dtype, shape);
    const int64_t lowest = lowest_of(dtype);
    const int64_t low = lowest + std::clamp<int64_t>(4 * between(-8, 64), 0, 255 - span);
    for (int64_t i = 0; i < x.size(); ++i) {
      x.set_integer(i, sometimes(one_outlier_in) ? lowest + one_of<int64_t>({0, 255, between(0, 255)})
                                                 : low + one_of<int64_t>({0, span, between(0, span)}));
    }
    return x;
  }
  NodeId crowded_input(DType dtype, const Shape& shape) {
    return input(crowded(dtype, shape, one_of({10, 63, 64, 100, 128}), one_of({40, 300, 100000})));
  }

  NodeId weights(const Shape& shape) {
    const int size = one_of({20, 70, 128});
    Tensor w(byte_type(), shape);
    for (int64_t i = 0; i < w.size(); ++i)
      w.set_integer(
          i, lowest_of(w.dtype()) + 128 + one_of<int64_t>({-size, size - 1, between(-size, size - 1)}));
    return add_constant(graph_, w);
  }

  // Unsigned weights are centred on 128.
  NodeId sums(const Op& op, NodeId x, NodeId w, int64_t columns) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x;
    operands[kGemmWeights] = w;
    if (graph_.dtype(w) == DType::U8) operands[kGemmZeroPoints] = constant(DType::I32, {columns}, 128, 128);
    return graph_.add(op, operands);
  }
  int32_t zero_point_of(DType dtype) { return between(lowest_of(dtype), highest_of(dtype)); }
};

TEST_F(CrowdedInput, ConvolutionsAreExact) {
  for (int i = 0; i < 150; ++i) {
    const DType dtype = byte_type();
    const int64_t groups = one_of({1, 1, 3}), channels = one_of({2, 4, 8, 12, 36});
    const int64_t outputs = groups * between(1, i % 4 == 0 ? 140 : 35);
    const Shape shape = {one_of({1, 1, 3}), between(1, 9), between(1, i % 16 == 0 ? 150 : 12),
                         groups * channels};
    const Window window =
        i % 3 == 0 ? Window{} : Window{random_window_axis(shape[1]), random_window_axis(shape[2])};
    ASSERT_TRUE(matches(sums(Conv{window, groups, zero_point_of(dtype)}, crowded_input(dtype, shape),
                             weights({outputs, window[0].size, window[1].size, channels}), outputs)))
        << i;
  }
}

TEST_F(CrowdedInput, MatricesAreExact) {
  for (int i = 0; i < 100; ++i) {
    const DType dtype = byte_type();
    const int64_t rows = between(1, i % 10 == 0 ? 500 : 20), columns = between(1, 140);
    const int64_t depth = 4 * between(1, i % 10 == 1 ? 700 : 20);
    const bool transposed = sometimes();
    const Shape shape = {one_of({1, 2}), transposed ? columns : depth, transposed ? depth : columns};
    ASSERT_TRUE(matches(sums(MatMul{transposed, zero_point_of(dtype)},
                             crowded_input(dtype, {one_of({1, 2}), rows, depth}), weights(shape), columns)))
        << i;
  }
}

// Each size of weight allows a window up to some span. These lie on both sides of it.
TEST_F(CrowdedInput, SumsAtTheEdgeOf16BitsAreExact) {
  for (const int weight : {127, -128, 64, -64, 100}) {
    for (const int span : {63, 64, 65, 81, 82, 127, 128, 129}) {
      const NodeId x = input(crowded(DType::U8, {9, 64}, span, 100000));
      ASSERT_TRUE(matches(sums(MatMul{}, x, constant(DType::I8, {64, 24}, weight, weight), 24)))
          << weight << " " << span;
    }
  }
}

TEST_F(CrowdedInput, AnOddLastStepBoundsTheWindowToo) {
  Tensor w(DType::I8, {12, 16});
  for (int64_t i = 0; i < w.size(); ++i) w.set_integer(i, i < 8 * 16 ? 1 : 127);
  EXPECT_TRUE(matches(sums(MatMul{}, input(DType::U8, {40, 12}), add_constant(graph_, w), 16)));
}

// Nearly a fifth of the values lie outside, where the sample does not look.
TEST_F(CrowdedInput, AMisleadingSampleCostsOnlyTime) {
  Tensor x = random_tensor(random_, DType::U8, {300, 400}, 200, 255);
  const auto window = [&] {
    return cpu::choose_window({x.data(), static_cast<size_t>(x.size())}, 0, 100, 300, 64);
  };
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i % 5000 < 4100) x.set_integer(i, i % 7);
  }
  ASSERT_TRUE(window());
  EXPECT_TRUE(matches(sums(MatMul{}, input(x), weights({400, 70}), 70)));
}

TEST_F(CrowdedInput, TheWindowFollowsTheValues) {
  const auto window_for = [&](int low, int high, uint8_t flip) {
    const Tensor x = random_tensor(random_, DType::U8, {5000}, low, high);
    return cpu::choose_window({x.data(), 5000}, flip, 90, 300, 64).value_or(cpu::InputWindow{});
  };
  EXPECT_TRUE(window_for(0, 80, 0).joins_steps);
  EXPECT_EQ(window_for(165, 255, 0).low, 165);
  EXPECT_EQ(window_for(0, 90, 0x80).low, 128);
  EXPECT_EQ(window_for(60, 188, 0).span, 128);
  EXPECT_EQ(window_for(0, 255, 0).span, 0) << "full-range input is widened";
}

}  // namespace
}  // namespace nybble
