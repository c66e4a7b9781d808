#include "backends/cpu/cpu_check.h"
#include "support/random_sampling.h"

namespace nybble {
namespace {

class Sampling : public CpuTest {
 protected:
  const RandomSampling nodes_{graph_, random_, [this](const Tensor& value) { return input(value); }};
};

TEST_F(Sampling, PoolArgMax) {
  for (int i = 0; i < 60; ++i) ASSERT_TRUE(matches(nodes_.pool_arg_max())) << i;
}

TEST_F(Sampling, RoiAlign) {
  for (int i = 0; i < 40; ++i) ASSERT_TRUE(matches(nodes_.roi_align())) << i;
}

TEST_F(Sampling, Fourier) {
  for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 11, 13, 30, 49, 64, 97, 121, 210, 211}) {
    EXPECT_TRUE(matches(nodes_.fourier(DType::F32, length), {2e-6})) << length;
    EXPECT_TRUE(matches(nodes_.fourier(DType::F64, length), {1e-13})) << length;
  }
}

}  // namespace
}  // namespace nybble
