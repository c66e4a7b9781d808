#include <cmath>

#include "backends/every/support.h"

namespace nybble {
namespace {

constexpr DType kTypes[] = {DType::F32, DType::F64, DType::I32, DType::I64};

// Few distinct values, so that ties and repeated rows are common.
Tensor coarse_tensor(Random& random, DType dtype, const Shape& shape) {
  const std::vector<int64_t> values = random_tensor(random, DType::I64, shape, -3, 3).integers();
  return Tensor::of_integers(dtype, shape, values);
}

TEST(Selection, Scatter) {
  Random random(1);
  for (DType dtype : kTypes) {
    for (Combining combining :
         {Combining::Replace, Combining::Add, Combining::Mul, Combining::Max, Combining::Min}) {
      for (auto [count, width] : {std::pair{0, 3}, {9, 1}, {13, 37}}) {
        const Tensor rows = coarse_tensor(random, count == 9 ? DType::I32 : DType::I64, {count});
        EXPECT_TRUE(runs_as_reference(Scatter{combining}, {random_tensor(random, dtype, {5, width}), rows,
                                                           random_tensor(random, dtype, {count, width})}));
      }
    }
  }
}

TEST(Selection, Scan) {
  Random random(2);
  for (DType dtype : kTypes) {
    for (int axis = 0; axis < 3; ++axis) {
      for (const Scanning scanning : {Scanning::Sum, Scanning::Product, Scanning::LogSumExp}) {
        if (scanning == Scanning::LogSumExp && !is_float(dtype)) continue;
        EXPECT_TRUE(runs_as_reference(Scan{scanning, axis}, {random_tensor(random, dtype, {3, 17, 301})}));
      }
    }
  }
}

TEST(Selection, TopKKeepsTiesInOrderAndNanLargest) {
  Random random(3);
  for (DType dtype : kTypes) {
    Tensor x = coarse_tensor(random, dtype, {150, 101});
    for (int64_t i = 0; i < x.size(); i += 37) x.set_real(i, NAN);
    for (int count : {1, 7, 101}) {
      for (bool largest : {false, true}) EXPECT_TRUE(runs_as_reference(TopK{count, largest}, {x}));
    }
  }
}

TEST(Selection, LongAxesTakeSeveralRounds) {
  Random random(4);
  for (const int64_t length : {65, 257, 5003}) {
    const Tensor x = random_tensor(random, DType::I32, {2, length});
    EXPECT_TRUE(runs_as_reference(Scan{Scanning::Sum, 1}, {x}));
    for (const int64_t count : {int64_t{3}, std::min<int64_t>(length, 300), length})
      EXPECT_TRUE(runs_as_reference(TopK{count}, {x}));
  }
  for (const Combining combining : {Combining::Replace, Combining::Add}) {
    EXPECT_TRUE(runs_as_reference(Scatter{combining}, {random_tensor(random, DType::I32, {5, 1}),
                                                       coarse_tensor(random, DType::I64, {70001}),
                                                       random_tensor(random, DType::I32, {70001, 1})}));
  }
}

TEST(Selection, SampleFollowsEachLimit) {
  Random random(5);
  auto one_of = [&](std::initializer_list<double> all) {
    return all.begin()[random_between(random, 0, std::ssize(all) - 1)];
  };
  for (const int64_t size : {1, 7, 1501}) {
    constexpr int64_t kRows = 60;
    Tensor logits = random_tensor(random, DType::F32, {kRows, size}, -6, 6);
    for (int64_t i = 0; i < logits.size(); i += 5)
      logits.set_real(i, i % 2 == 0 ? std::round(logits.real(i)) : -INFINITY);
    logits.set_real(size / 2, NAN);
    logits.set_real(size + size / 2, INFINITY);
    std::vector<double> settings;
    for (int64_t row = 0; row < kRows; ++row) {
      settings.insert(settings.end(), {one_of({0, 0.3, 1, 2}), one_of({0, 1, 5, 300, 2000}),
                                       one_of({1, 0.9, 0.2}), one_of({0, 0, 0.1}), one_of({1, 1.7}),
                                       std::uniform_real_distribution<double>(0, 1)(random)});
    }
    EXPECT_TRUE(
        runs_as_reference(Sample{}, {logits, Tensor::of_reals(DType::F32, {kRows, kSampleFields}, settings),
                                     random_tensor(random, DType::U32, {kRows, size / 32}, 0, UINT32_MAX)}));
  }
}

}  // namespace
}  // namespace nybble
