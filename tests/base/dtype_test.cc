#include <cmath>

#include "support/backend_check.h"

namespace nybble {
namespace {

uint16_t bits_for(DType dtype, double value) {
  uint16_t bits = 0;
  store_real(dtype, &bits, 0, value);
  return bits;
}

TEST(DType, ShortFloatsRoundTripAndRoundTiesToEven) {
  for (DType dtype : {DType::F16, DType::BF16}) {
    for (uint16_t bits = 0; std::isfinite(load_real(dtype, &bits, 0)); ++bits) {
      const uint16_t next = bits + 1;
      const double value = load_real(dtype, &bits, 0);
      const double above = load_real(dtype, &next, 0);
      ASSERT_EQ(bits_for(dtype, value), bits);
      ASSERT_EQ(bits_for(dtype, -value), bits | 0x8000);
      ASSERT_EQ(bits_for(dtype, (value + above) / 2), std::isinf(above) || bits % 2 == 1 ? next : bits);
    }
  }
  EXPECT_EQ(bits_for(DType::F16, 1), 0x3C00);
  EXPECT_EQ(bits_for(DType::F16, 65519), 0x7BFF);
  EXPECT_EQ(bits_for(DType::F16, 65520), 0x7C00);
  EXPECT_EQ(bits_for(DType::BF16, 1), 0x3F80);
}

TEST(DType, RealsSaturateAndIntegersWrap) {
  EXPECT_EQ(Tensor::of_reals(DType::I8, {4}, std::vector<double>{300, -1e30, -1.9, NAN}).integers(),
            (Shape{127, -128, -1, 0}));
  EXPECT_EQ(Tensor::of_integers(DType::I4, {3}, Shape{7, 8, -1}).integers(), (Shape{7, -8, -1}));
}

}  // namespace
}  // namespace nybble
