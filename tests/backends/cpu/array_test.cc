#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/cpu/cpu_check.h"
#include "base/error.h"
#include "support/random_attention.h"

namespace nybble {
namespace {

class Arrays : public CpuTest {
 protected:
  DType any_size() { return one_of({DType::U8, DType::I16, DType::F32, DType::I64}); }
};

TEST_F(Arrays, RandomViews) {
  for (int i = 0; i < 120; ++i) {
    Shape shape = {between(1, 4), between(2, 4), between(1, 40), between(1, 90)};
    std::ranges::shuffle(shape, random_);
    std::vector<int> order = {0, 1, 2, 3};
    std::ranges::shuffle(order, random_);
    Copy copy;
    for (const int axis : order) {
      const int64_t size = shape[axis];
      const int64_t step = one_of({1, 1, 1, 1, 1, 0, 2, -1});
      copy.axes.push_back({axis, step == 2 ? (size + 1) / 2 : size, step < 0 ? size - 1 : 0, step});
    }
    ASSERT_TRUE(matches(graph_.add(copy, {input(any_size(), shape)}), {0})) << i;
  }
}

TEST_F(Arrays, ViewsOfManySmallMatrices) {
  for (int i = 0; i < 30; ++i) {
    const Shape shape = {between(1, 40), between(2, 90), between(1, 5)};
    Copy copy = identity_view(to_dims(shape));
    if (sometimes()) copy.axes[1] = {1, shape[1], shape[1] - 1, -1};
    const NodeId x = reshape(graph_, input(any_size(), shape), {shape[0], shape[1], 1, shape[2]});
    copy.axes[2].source = 3;
    copy.axes.insert(copy.axes.begin() + 2, {2, between(2, 5), 0, 0});
    ASSERT_TRUE(matches(graph_.add(copy, {x}), {0})) << i;
  }
}

TEST_F(Arrays, ConcatOfNarrowColumns) {
  for (const DType dtype : {DType::U8, DType::I16, DType::F32, DType::I64}) {
    std::vector<NodeId> pieces;
    for (const int64_t width : {1, 0, 2, 3, 4, 1, 9}) pieces.push_back(input(dtype, {1777, width}));
    EXPECT_TRUE(matches(graph_.add(Concat{1}, pieces), {0}));
  }
}

TEST_F(Arrays, ImagesChangeLayout) {
  for (const DType dtype : {DType::U8, DType::I16, DType::F32, DType::I64}) {
    for (const int64_t channels : {2, 3, 4, 5, 70}) {
      EXPECT_TRUE(matches(transpose(graph_, input(dtype, {2, channels, 17, 19}), {0, 2, 3, 1}), {0}));
      EXPECT_TRUE(matches(transpose(graph_, input(dtype, {2, 17, 19, channels}), {0, 3, 1, 2}), {0}));
    }
  }
}

TEST_F(Arrays, ConcatAndGather) {
  for (int i = 0; i < 30; ++i) {
    const DType dtype = any_size();
    const int axis = between(0, 2);
    Shape shape = {between(1, 9), between(1, 30), between(1, 90)};
    const int64_t size = shape[axis];
    const Tensor indices = random_tensor(random_, one_of({DType::I32, DType::I64}), {2, 7}, -size, size - 1);
    ASSERT_TRUE(matches(graph_.add(Gather{axis}, {input(dtype, shape), input(indices)}), {0}));
    std::vector<NodeId> pieces;
    for (const int64_t length : {size, int64_t{0}, between(1, 5)}) {
      shape[axis] = length;
      pieces.push_back(input(dtype, shape));
    }
    ASSERT_TRUE(matches(graph_.add(Concat{axis}, pieces), {0}));
  }
}

TEST_F(Arrays, GatherOfSingleElementsSplitsRowsAmongTasks) {
  for (const DType dtype : {DType::U8, DType::F16, DType::F32, DType::I64}) {
    const Tensor indices = random_tensor(random_, one_of({DType::I32, DType::I64}), {9001}, -37, 36);
    ASSERT_TRUE(matches(graph_.add(Gather{1}, {input(dtype, {5, 37}), input(indices)}), {0}));
  }
}

TEST_F(Arrays, GatherRejectsAnIndexOutOfRange) {
  const NodeId y = graph_.add(
      Gather{0}, {input(DType::F32, {4, 2}), input(random_tensor(random_, DType::I64, {1}, 4, 4))});
  EXPECT_THROW(results(y), Error);
}

TEST_F(Arrays, EveryReduction) {
  using enum Reduction;
  for (const DType dtype :
       {DType::F32, DType::F64, DType::F16, DType::I8, DType::I32, DType::I64, DType::U64}) {
    for (const Reduction reduction : {Sum, Mean, Product, Max, Min, ArgMax, ArgMin}) {
      for (const Shape& shape : {Shape{3, 301, 1}, Shape{2, 37, 21}, Shape{1, 3, 300}, Shape{2, 0, 3}}) {
        if (shape[1] == 0 && (reduction == ArgMax || reduction == ArgMin)) continue;
        Tensor x = random_tensor(random_, dtype, shape);
        if (is_float(dtype) && x.size() > 0) x.set_real(between(0, x.size() - 1), NAN);
        EXPECT_TRUE(
            matches(graph_.add(Reduce{reduction, 1, 2}, {input(x)}), {dtype == DType::F16 ? 1e-3 : 1e-6}));
      }
    }
  }
}

TEST_F(Arrays, SumsOfManyRowsAreSplit) {
  for (const Shape& shape : {Shape{3, 103, 259}, Shape{1, 24, 2}, Shape{1, 3001, 33}}) {
    for (const Reduction reduction : {Reduction::Sum, Reduction::Mean})
      EXPECT_TRUE(matches(
          graph_.add(Reduce{reduction, 1, 2}, {input(random_tensor(random_, DType::F32, shape, 0, 1))}),
          {1e-6}));
  }
}

TEST_F(Arrays, ReductionsOfShortRows) {
  using enum Reduction;
  for (const Reduction reduction : {Sum, Mean, Max, Min}) {
    for (const int64_t length : {0, 1, 2, 3, 4, 5, 12, 13}) {
      Tensor x = random_tensor(random_, DType::F32, {one_of({1, 3, 259, 531}), length});
      if (length > 0) x.set_real(between(0, x.size() - 1), NAN);
      EXPECT_TRUE(matches(graph_.add(Reduce{reduction, 1, 2}, {input(x)}), {1e-6})) << length;
    }
  }
}

TEST_F(Arrays, PositionsOfExtremesAreTheFirstOfTheirTies) {
  for (int i = 0; i < 80; ++i) {
    Tensor x =
        random_tensor(random_, DType::F32, {3, one_of({1, 2, 15, 16, 17, 70}), one_of({1, 1, 2, 19, 300})});
    const double shift = one_of({-9.0, 0.0, 9.0});  // Zeros that pad a vector must not win.
    for (int64_t j = 0; j < x.size(); ++j)
      x.set_real(j, sometimes(40) ? one_of<double>({NAN, INFINITY, -INFINITY}) : between(-2, 2) + shift);
    const Reduce op{one_of({Reduction::ArgMax, Reduction::ArgMin}), 1, 2};
    ASSERT_TRUE(matches(graph_.add(op, {input(x)}), {0})) << i;
  }
}

TEST_F(Arrays, LongSumsKeepTheirAccuracy) {
  for (const int64_t inner : {1, 2}) {
    Tensor x(DType::F32, {4'000'000, inner});
    std::fill_n(x.mutable_data<float>(), x.size(), 0.1F);
    for (const Tensor& y : results(graph_.add(Reduce{Reduction::Mean, 0, 1}, {input(x)})))
      EXPECT_NEAR(y.real(0), 0.1, 5e-8);
  }
}

TEST_F(Arrays, RandomPools) {
  for (int i = 0; i < 80; ++i) {
    const Shape shape = {between(1, 2), between(1, 9), between(1, 9), between(1, 80)};
    Pool op{one_of({Pooling::Max, Pooling::Average, Pooling::AverageWithPads}),
            {random_window_axis(shape[1]), random_window_axis(shape[2])}};
    op.window[0].ceil_mode = op.window[1].ceil_mode = sometimes();
    const DType dtype = op.pooling == Pooling::Max ? one_of({DType::F32, DType::U8, DType::I8}) : DType::F32;
    Tensor x = random_tensor(random_, dtype, shape);
    x.set_real(between(0, x.size() - 1), NAN);
    ASSERT_TRUE(matches(graph_.add(op, {input(x)}))) << i;
  }
}

TEST_F(Arrays, LargePoolsOfFewChannels) {
  for (int i = 0; i < 150; ++i) {
    const Shape shape = {between(1, 2), between(17, 20), between(17, 60), one_of({1, 1, 2, 3, 8, 21})};
    const auto axis = [&] {
      const int64_t size = between(1, 9);
      return WindowAxis{size, one_of({1, 1, 2, 3}), one_of({1, 1, 2}), between(0, size - 1),
                        between(0, size - 1)};
    };
    Pool op{one_of({Pooling::Max, Pooling::Average, Pooling::AverageWithPads}), {axis(), axis()}};
    op.window[0].ceil_mode = op.window[1].ceil_mode = sometimes();
    DType dtype = op.pooling == Pooling::Max ? one_of({DType::F32, DType::U8, DType::I8}) : DType::F32;
    if (op.pooling != Pooling::Max && sometimes(3)) {
      op.conversions = random_conversions(random_);
      dtype = op.conversions.input->dtype;
    }
    ASSERT_TRUE(matches(graph_.add(op, {input(dtype, shape)}))) << i;
  }
}

TEST_F(Arrays, ReductionsAndAveragesOfBytes) {
  using enum Reduction;
  for (int i = 0; i < 60; ++i) {
    const Shape shape = {between(1, 2), between(1, 12), between(1, 12), one_of({1, 7, 37, 300})};
    const Conversions conversions = random_conversions(random_);
    const Op op = i % 2 == 0 ? Op(Reduce{one_of({Sum, Mean, Mean, Max, Min}), 1, one_of({3, 4}), conversions})
                             : Pool{one_of({Pooling::Average, Pooling::AverageWithPads}),
                                    {random_window_axis(shape[1]), random_window_axis(shape[2])},
                                    conversions};
    ASSERT_TRUE(matches(graph_.add(op, {input(conversions.input->dtype, shape)}), {1e-6})) << i;
  }
}

TEST_F(Arrays, RandomInterpolations) {
  for (int i = 0; i < 60; ++i) {
    const Shape shape = {between(1, 5), between(1, 30), one_of({1, 3, 37, 500})};
    const int axis = between(0, 2);
    const Shape table = {one_of({2, 2, 4, 7}), between(1, 70)};
    const DType dtype = sometimes(6) ? DType::F64 : DType::F32;
    const NodeId positions = input(random_tensor(random_, DType::I32, table, 0, shape[axis] - 1));
    ASSERT_TRUE(
        matches(graph_.add(Interpolate{axis}, {input(dtype, shape), positions, input(dtype, table)}), {1e-6}))
        << i;
  }
  const NodeId outside = input(random_tensor(random_, DType::I32, {2, 3}, 4, 4));
  EXPECT_THROW(
      results(graph_.add(Interpolate{0}, {input(DType::F32, {4}), outside, input(DType::F32, {2, 3})})),
      Error);
}

TEST_F(Arrays, SoftmaxAndNorm) {
  for (const int64_t size : {1, 7, 16, 75, 3001}) {
    for (const bool second : {false, true}) {
      Tensor x = random_tensor(random_, DType::F32, {5, size}, 990, 1010);
      x.set_real(0, -INFINITY);
      EXPECT_TRUE(matches(graph_.add(Softmax{second}, {input(x)}), {1e-6}));
      const auto optional = [&] { return sometimes() ? input(DType::F32, {size}) : kAbsent; };
      const Norm norm{second ? Normalization::Rms : Normalization::Layer};
      EXPECT_TRUE(matches(graph_.add(norm, {input(DType::F32, {5, size}), optional(), optional()}), {1e-6}));
    }
  }
}

TEST_F(Arrays, NormCentresBeforeSquaring) {
  const NodeId x = input(random_tensor(random_, DType::F32, {2, 32768}, 99.98, 100.02));
  EXPECT_TRUE(matches(graph_.add(Norm{}, {x, kAbsent, kAbsent}), {1e-6}));
  const NodeId flat = input(random_tensor(random_, DType::F32, {2, 999}, 100.1, 100.1));
  EXPECT_TRUE(matches(graph_.add(Norm{}, {flat, input(DType::F32, {999}), input(DType::F32, {999})}), {0}));
}

TEST_F(Arrays, RandomAppends) {
  for (int i = 0; i < 30; ++i) {
    const DType dtype = one_of({DType::U8, DType::F16, DType::F32});
    const int64_t batch = between(1, 3), heads = between(1, 3), width = one_of({1, 7, 300});
    const NodeId fresh = transpose(graph_, input(dtype, {batch, between(0, 20), heads, width}), {0, 2, 1, 3});
    const NodeId kept = input(random_tensor(random_, DType::I32, {batch}, -3, 60));
    const NodeId past = sometimes(4) ? kAbsent : input(dtype, {batch, heads, between(0, 50), width});
    ASSERT_TRUE(matches(graph_.add(Append{between(1, 70)}, {fresh, kept, past}), {0})) << i;
  }
}

TEST_F(Arrays, RandomAttention) {
  for (int i = 0; i < 200; ++i) {
    const auto given = [&](const Tensor& tensor) { return input(tensor); };
    ASSERT_TRUE(matches(add_random_attention(graph_, random_, given))) << i;
  }
}

TEST_F(Arrays, RandomLinearAttention) {
  for (int i = 0; i < 40; ++i) {
    const int64_t batch = between(1, 2), tokens = between(0, 9), depth = between(1, 19),
                  width = between(1, 90);
    const int64_t heads = one_of({2, 4});
    const auto maybe = [&](const Shape& shape) { return sometimes(3) ? kAbsent : input(DType::F32, shape); };
    const std::vector operands = {
        input(DType::F32, {batch, tokens, one_of({1, 2, 8}), depth}),
        input(random_tensor(random_, DType::F32, {batch, tokens, between(1, 2), depth}, -0.3, 0.3)),
        input(DType::F32, {batch, tokens, heads, width}),
        maybe({batch, heads, depth, width}),
        maybe({batch, tokens, heads, sometimes() ? 1 : depth}),
        maybe({batch, tokens, heads})};
    ASSERT_TRUE(matches(graph_.add(LinearAttention{0.7F, between(0, 4)}, operands))) << i;
  }
}

TEST_F(Arrays, AttentionSurvivesMaskedFirstBlocks) {
  for (const double hidden : {-HUGE_VAL, double{-FLT_MAX}}) {
    for (const int64_t queries : {1, 19}) {
      Tensor mask(DType::F32, {1, 1, queries, 250});
      for (int64_t i = 0; i < mask.size(); ++i) mask.set_real(i, i % 250 < 200 + i / 250 ? hidden : 0);
      const std::vector operands = {input(DType::F32, {1, 1, queries, 8}), input(DType::F32, {1, 1, 250, 8}),
                                    input(DType::F32, {1, 1, 250, 8}), input(mask)};
      EXPECT_TRUE(matches(add_attention(graph_, {}, operands)));
    }
  }
}

}  // namespace
}  // namespace nybble
