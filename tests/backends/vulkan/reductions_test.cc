#include <cfloat>
#include <cmath>

#include "backends/vulkan/support.h"
#include "support/random_attention.h"

namespace nybble::vulkan {
namespace {

Backends row_backends() { return {backend_for("baseline"), backend_with("", act_as_large_gpu)}; }

TEST(Reduce, EveryKindOnShortLongAndEmptyAxes) {
  using enum Reduction;
  const auto large_gpu = backend_with("baseline", act_as_large_gpu);
  for (DType dtype : {F32, I8, I64}) {
    Case test;
    for (const Shape& shape :
         std::vector<Shape>{{5, 3, 1}, {3, 301, 1}, {2, 49, 70}, {1, 20011, 1}, {2, 5003, 3}, {2, 0, 3}}) {
      const NodeId x = test.input(dtype, shape);
      for (Reduction reduction : {Sum, Mean, Product, Max, Min, ArgMax, ArgMin}) {
        const bool underflows = reduction == Product && dtype == F32 && shape[1] > 49;
        if (underflows || (reduction >= ArgMax && shape[1] == 0)) continue;
        test.output(test.graph.add(Reduce{reduction, 1, 2}, {x}));
      }
    }
    EXPECT_TRUE(test.matches({dtype == I8 ? backend_for("baseline") : large_gpu}));
  }
}

TEST(Reduce, NaNWinsAndTheFirstPositionCounts) {
  Case test;
  Tensor x = filled(F16, {3, 700}, -INFINITY);
  x.set_real(700 + 333, NAN);
  x.set_real(700 + 600, NAN);
  x.set_real(1400 + 129, 2);
  x.set_real(1400 + 256, 2);
  const NodeId input = test.input(x);
  for (Reduction reduction : {Reduction::ArgMax, Reduction::Max, Reduction::Sum}) {
    test.output(test.graph.add(Reduce{reduction, 1, 2}, {input}));
  }
  const NodeId flags = test.input(integers(Bool, {0, 0, 0, 1, 1, 1}).reshaped({3, 2}));
  for (Reduction reduction : {Reduction::Max, Reduction::Min})
    test.output(test.graph.add(Reduce{reduction, 1, 2}, {flags}));
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
  EXPECT_EQ(test.run(backend_for("baseline"))[0].integers(), (std::vector<int64_t>{0, 333, 129}));
}

TEST(Reduce, ErrorDoesNotGrowWithLength) {
  Case test;
  const NodeId x = test.input(random_tensor(test.random, F32, {1, 3'000'000}, 100, 101));
  test.output(test.graph.add(Reduce{Reduction::Sum, 1, 2}, {x}));
  test.output(test.graph.add(Norm{}, {x, kAbsent, kAbsent}));
  EXPECT_TRUE(test.matches({backend_for("baseline")}, {.relative = 1e-6}));
}

TEST(Pool, RandomWindows) {
  for (int seed = 0; seed < 24; ++seed) {
    Case test(seed);
    Pool pool{static_cast<Pooling>(seed % 3)};
    for (WindowAxis& axis : pool.window) {
      axis = {test.between(2, 3), test.between(1, 3), test.between(1, 2), test.between(0, 1),
              test.between(0, 1)};
      axis.ceil_mode = test.between(0, 1) == 1;
    }
    const DType dtype = pool.pooling != Pooling::Max ? F32 : std::array{F32, U8, I8, F16}[seed / 6];
    test.output(test.graph.add(
        pool, {test.input(dtype, {2, test.between(5, 9), test.between(5, 9), seed % 2 == 0 ? 8 : 3})}));
    EXPECT_TRUE(test.matches({backend_for("baseline")}));
  }
}

TEST(Pool, UnrolledAndEmptyImages) {
  Case test;
  const WindowAxis axis{3, 2, 1, 2, 2};
  for (int64_t height : {7, 0})
    test.output(test.graph.add(Pool{Pooling::Max, {axis, axis}}, {test.input(U8, {1, height, 6, 400})}));
  EXPECT_TRUE(test.matches({backend_with("baseline", act_as_large_gpu)}));
}

TEST(Conversions, ReadAndWriteBytes) {
  for (int seed = 0; seed < 8; ++seed) {
    Case test(seed);
    const Conversions conversions = random_conversions(test.random);
    const NodeId x = test.input(conversions.input->dtype, {2, seed == 7 ? 900 : 7, 6, seed % 2 == 0 ? 8 : 3});
    const WindowAxis axis{test.between(2, 3), test.between(1, 2), 1, test.between(0, 1), test.between(0, 1)};
    const Pooling pooling = seed < 4 ? Pooling::Average : Pooling::AverageWithPads;
    test.output(test.graph.add(Pool{pooling, {axis, axis}, conversions}, {x}));
    for (Reduction reduction :
         {Reduction::Mean, std::array{Reduction::Max, Reduction::Min, Reduction::Sum}[seed / 3]})
      test.output(test.graph.add(Reduce{reduction, 1, seed % 3 == 0 ? 4 : 3, conversions}, {x}));
    EXPECT_TRUE(test.matches({backend_with("baseline", act_as_large_gpu)}));
  }
}

TEST(Interpolate, EachAxis) {
  for (const Shape& shape : {Shape{3, 5, 7}, Shape{2, 9, 12}}) {
    Case test;
    for (int axis = 0; axis < 3; ++axis) {
      const Shape table = {test.between(2, 5), test.between(1, 40)};
      const NodeId positions = test.input(random_tensor(test.random, I32, table, 0, shape[axis] - 1));
      test.output(
          test.graph.add(Interpolate{axis}, {test.input(F32, shape), positions, test.input(F32, table)}));
    }
    EXPECT_TRUE(test.matches({backend_for("baseline")}));
  }
  Case test;
  test.output(test.graph.add(
      Interpolate{0}, {test.input(F32, {4}), test.input(filled(I32, {2, 3}, 4)), test.input(F32, {2, 3})}));
  EXPECT_TRUE(fails_with(ErrorKind::InvalidArgument, "index 4", [&] { test.run(backend_for("baseline")); }));
}

TEST(Softmax, LargeAndMaskedValues) {
  Case test;
  for (const Shape& shape : std::vector<Shape>{{1100, 7}, {3, 128}, {2, 5001}}) {
    Tensor x = random_tensor(test.random, F32, shape, 990, 1010);
    x.set_real(1, -INFINITY);
    const NodeId input = test.input(x);
    for (bool logarithm : {false, true}) test.output(test.graph.add(Softmax{logarithm}, {input}));
  }
  test.output(test.graph.add(Softmax{}, {test.input(filled(F32, {2, 7}, -FLT_MAX))}));
  EXPECT_TRUE(test.matches(row_backends()));
}

TEST(Norm, WithAndWithoutScaleAndBias) {
  Case test;
  for (const Shape& shape : std::vector<Shape>{{1100, 7}, {9, 384}, {2, 5001}}) {
    const NodeId x = test.input(F32, shape);
    test.output(test.graph.add(Norm{}, {x, test.constant(F32, {shape[1]}), test.input(F32, {shape[1]})}));
    test.output(test.graph.add(Norm{Normalization::Rms}, {x, test.constant(F32, {shape[1]}), kAbsent}));
  }
  test.output(test.graph.add(
      Norm{}, {test.input(random_tensor(test.random, F32, {2, 32768}, 99.98, 100.02)), kAbsent, kAbsent}));
  EXPECT_TRUE(test.matches(row_backends()));
}

TEST(Norm, AConstantRowGivesExactlyTheBias) {
  Case test;
  test.output(test.graph.add(Norm{}, {test.input(filled(F32, {9, 384}, 1234.567)), test.constant(F32, {384}),
                                      test.constant(F32, {384})}));
  EXPECT_TRUE(test.matches(row_backends(), {.relative = 0}));
}

TEST(Attention, HeadsMasksAndLengths) {
  struct Sizes {
    int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
    bool causal;
    double masked;  // What the mask holds for hidden keys; 0 for no mask.
  };
  Case test;
  for (const Sizes& s : std::vector<Sizes>{{2, 12, 12, 37, 37, 32, 32, false, -FLT_MAX},
                                           {1, 6, 2, 1, 300, 64, 64, true, 0},
                                           {1, 4, 2, 150, 161, 8, 32, true, 0},
                                           {2, 3, 1, 5, 200, 7, 133, false, -INFINITY},
                                           {1, 2, 1, 2, 4500, 7, 13, true, -INFINITY},
                                           {2, 1, 1, 1, 700, 16, 8, false, -FLT_MAX},
                                           {1, 2, 2, 3, 0, 32, 32, false, 0}}) {
    auto heads_second = [&](int64_t heads, int64_t length, int64_t depth) {
      return transpose(test.graph, test.input(F32, {s.batch, length, heads, depth}), {0, 2, 1, 3});
    };
    Tensor mask = random_tensor(test.random, F32, {s.batch, 1, 1, s.keys});
    for (int64_t i = 0; i < mask.size(); ++i) {
      if (i % s.keys < s.keys * 3 / 4 || (i >= s.keys && s.masked == -FLT_MAX)) mask.set_real(i, s.masked);
    }
    test.output(
        add_attention(test.graph, {.scale = 0.7F, .right_window = s.causal ? 0 : Attention::kUnbounded},
                      {heads_second(s.heads, s.queries, s.depth), heads_second(s.key_heads, s.keys, s.depth),
                       test.input(F32, {s.batch, s.key_heads, s.keys, s.value_depth}),
                       s.masked == 0 ? kAbsent : test.input(mask)}));
  }
  EXPECT_TRUE(test.matches(row_backends()));
}

TEST(Attention, RandomForms) {
  Case test;
  for (int i = 0; i < 10; ++i)
    test.output(
        add_random_attention(test.graph, test.random, [&](const Tensor& x) { return test.input(x); }));
  EXPECT_TRUE(test.matches(row_backends()));
}

}  // namespace
}  // namespace nybble::vulkan
