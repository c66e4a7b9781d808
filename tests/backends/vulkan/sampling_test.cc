#include "backends/vulkan/support.h"
#include "support/random_sampling.h"

namespace nybble::vulkan {
namespace {

RandomSampling sampling_nodes(Case& test) {
  return {test.graph, test.random, [&test](const Tensor& value) { return test.input(value); }};
}

TEST(Sampling, PoolArgMax) {
  Case test;
  for (int i = 0; i < 30; ++i) test.output(sampling_nodes(test).pool_arg_max());
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
}

TEST(Sampling, RoiAlign) {
  Case test;
  for (int i = 0; i < 30; ++i) test.output(sampling_nodes(test).roi_align());
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
}

TEST(Sampling, Fourier) {
  Case test;
  for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 11, 13, 30, 49, 64, 97, 121, 210, 211})
    test.output(sampling_nodes(test).fourier(F32, length));
  EXPECT_TRUE(test.matches({backend_for("baseline")}, {2e-6}));
}

}  // namespace
}  // namespace nybble::vulkan
