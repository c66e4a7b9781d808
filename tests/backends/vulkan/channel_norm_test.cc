#include "backends/vulkan/support.h"

namespace nybble::vulkan {
namespace {

constexpr DType F32 = DType::F32;

Backends norm_backends() { return {backend_for("baseline"), backend_with("", act_as_large_gpu)}; }

TEST(GroupNorm, InRegistersAndSplit) {
  Case test;
  int turn = 0;
  for (const Shape& shape :
       std::vector<Shape>{{3, 6, 35}, {2, 9, 1024}, {1, 6, 20'003}, {2, 6, 18'000}, {5, 300, 12}, {70, 9}}) {
    for (bool channels_last : {false, true}) {
      const GroupNorm op{{channels_last, 1e-5F,
                          std::array{Activation::None, Activation::Silu, Activation::Clamp}[++turn % 3]},
                         3};
      const Shape stored = channels_last && shape.size() == 3 ? Shape{shape[0], shape[2], shape[1]} : shape;
      test.output(test.graph.add(op, {test.input(random_tensor(test.random, F32, stored, 99.98, 100.02)),
                                      turn % 5 == 0 ? kAbsent : test.constant(F32, {shape[1]}),
                                      turn % 4 == 0 ? kAbsent : test.input(F32, {shape[1]})}));
    }
  }
  EXPECT_TRUE(test.matches(norm_backends()));
}

TEST(GroupNorm, LosesNothingOverMillionsOfValues) {
  Case test;
  const NodeId x = test.input(random_tensor(test.random, F32, {1, 500'000, 4}, 100, 101));
  test.output(test.graph.add(GroupNorm{{.channels_last = true}}, {x, kAbsent, kAbsent}));
  EXPECT_TRUE(test.matches({backend_for("baseline")}, {.relative = 1e-6}));
}

TEST(GroupNorm, AConstantGroupGivesExactlyTheBias) {
  Case test;
  for (bool channels_last : {false, true}) {
    test.output(
        test.graph.add(GroupNorm{{channels_last}, 3}, {test.input(filled(F32, {2, 12, 12}, 1234.567)),
                                                       test.constant(F32, {12}), test.constant(F32, {12})}));
  }
  EXPECT_TRUE(test.matches(norm_backends(), {.relative = 0}));
}

TEST(BatchNorm, EveryMode) {
  using enum BatchNormMode;
  Case test;
  for (const Shape& shape : std::vector<Shape>{{37, 5, 131}, {0, 5, 3}}) {
    const NodeId x = test.input(F32, shape);
    for (bool channels_last : {false, true}) {
      const auto vector = [&](bool used) {
        return used ? test.input(random_tensor(test.random, F32, {shape[channels_last ? 2 : 1]}, 0.5, 2))
                    : kAbsent;
      };
      for (BatchNormMode mode : {Inference, Training, NewMean, NewVariance}) {
        const bool normalizes = mode == Inference || mode == Training;
        test.output(test.graph.add(
            BatchNorm{{channels_last}, mode},
            {x, vector(normalizes), vector(normalizes), vector(mode == Inference || mode == NewMean),
             vector(mode == Inference || mode == NewVariance)}));
      }
    }
  }
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
}

}  // namespace
}  // namespace nybble::vulkan
