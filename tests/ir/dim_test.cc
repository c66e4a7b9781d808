#include "ir/dim.h"

#include <cmath>

#include "base/error.h"
#include "ir/window.h"
#include "support/backend_check.h"

namespace nybble {
namespace {

Dim axis(int index) { return {{Symbol::Kind::AxisOfInput, 0, index}, "axis"}; }

// A random expression, beside its value worked out on plain integers.
std::pair<Dim, int64_t> random_expression(Random& random, const Shape& values, int depth) {
  if (depth == 0) {
    const int64_t pick = random_between(random, 0, 5);
    if (pick < 3) return {axis(pick), values[pick]};
    const int64_t number = random_between(random, -6, 6);
    return {number, number};
  }
  const auto [a, x] = random_expression(random, values, depth - 1);
  const auto [b, y] = random_expression(random, values, random_between(random, 0, depth - 1));
  switch (random_between(random, 0, 7)) {
    case 0: return {a + b, x + y};
    case 1: return {a - b, x - y};
    case 2: return {a * b, x * y};
    case 3: return {min(a, b), std::min(x, y)};
    case 4: return {max(a, b), std::max(x, y)};
    case 5: return {is_less(a, b), x < y};
    case 6: return {is_equal(a, b), x == y};
    default:
      return y == 0 ? std::pair{a, x}
                    : std::pair{floor_div(a, b), static_cast<int64_t>(std::floor(1.0 * x / y))};
  }
}

TEST(Dim, SimplifyingKeepsTheValue) {
  Random random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const Shape values = {random_between(random, 0, 9), random_between(random, 0, 9),
                          random_between(random, 0, 2)};
    const auto [dim, expected] = random_expression(random, values, 3);
    DimEvaluator evaluate([&](const Symbol& symbol) { return values[symbol.index]; });
    ASSERT_EQ(evaluate(dim), expected) << dim.to_string() << " at " << to_string(values);
    ASSERT_TRUE(expected >= 0 || !dim.never_negative()) << dim.to_string();
  }
}

TEST(Dim, EqualSizesCompareEqual) {
  EXPECT_EQ(floor_div(axis(0) * axis(1) * 384, axis(1) * axis(0) * 12), 32);
  EXPECT_EQ((WindowAxis{3, 2, 1, 1, 1}.output_size(axis(0))), (WindowAxis{1, 2}.output_size(axis(0))));
  EXPECT_EQ((WindowAxis{3, 1, 1, 1, 1}.output_size(axis(0))), axis(0));
  EXPECT_EQ(is_equal(axis(0), -1), 0);
  EXPECT_NE(axis(0), axis(1));
}

TEST(Dim, OverflowIsAnError) { EXPECT_THROW(Dim(INT64_MAX) + 1, Error); }

}  // namespace
}  // namespace nybble
