#include <cmath>
#include <cstring>
#include <thread>

#include "backends/cpu/cpu_check.h"
#include "backends/registry.h"
#include "passes/passes.h"
#include "runtime/program.h"

namespace nybble {
namespace {

class Chains : public CpuTest {
 protected:
  Shape shape_of(NodeId id) const { return *known_shape(graph_.dims(id)); }

  // Its padding may be wider than itself.
  Window square(int64_t size, int64_t stride) {
    Window window;
    for (const int axis : {0, 1}) {
      window[axis] = {size, stride, 1, size / 2, size / 2};
      if (size > 1 && sometimes(3))
        window[axis] = {size, stride, 1, between(0, size + 2), between(0, size + 2)};
    }
    return window;
  }

  NodeId float_conv(NodeId x, int64_t outputs, const Window& window, int64_t groups, Activation activation,
                    bool has_residual = false) {
    const Shape kernel = {outputs, window[0].size, window[1].size, shape_of(x)[3] / groups};
    const double size = 3 / std::sqrt(element_count(kernel) / outputs);
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x;
    operands[kGemmWeights] = constant(DType::F32, kernel, -size, size);
    if (!sometimes(4)) operands[kGemmBias] = constant(DType::F32, {outputs}, -1, 1);
    const Conv op{window, groups, 0, {.activation = activation, .clamp_low = clamp_low_, .clamp_high = 2}};
    const auto side = [&](int axis) { return *window[axis].output_size(shape_of(x)[axis + 1]).known(); };
    if (has_residual)
      operands[kGemmResidual] = input(DType::F32, {shape_of(x)[0], side(0), side(1), outputs});
    return graph_.add(op, operands);
  }

  Activation short_activation() {
    return one_of({Activation::None, Activation::Clamp, Activation::Silu, Activation::HardSwish});
  }
  NodeId expanded(NodeId x, int64_t channels) {
    return float_conv(x, channels, first_window(x), 1, short_activation());
  }
  NodeId filtered(NodeId x) {
    return float_conv(x, shape_of(x)[3], square(one_of({3, 5}), one_of({1, 2})), shape_of(x)[3],
                      short_activation());
  }
  NodeId projected(NodeId x, int64_t channels) {
    return float_conv(x, channels, {}, 1, sometimes(5) ? Activation::Gelu : short_activation(), sometimes());
  }

  NodeId mean_of(NodeId x) { return reduce(graph_, Reduction::Mean, x, {1, 2}); }
  NodeId excited(NodeId mean, Activation activation = Activation::None) {
    const NodeId squeezed = float_conv(mean, between(1, 40), {}, 1, short_activation());
    return float_conv(squeezed, shape_of(mean)[3], {}, 1, activation);
  }
  NodeId gate_of(NodeId mean) {
    const NodeId logit = excited(mean);
    if (sometimes()) return apply(graph_, Opcode::Sigmoid, {logit});
    return apply(graph_, Opcode::Min, apply(graph_, Opcode::Max, logit, 0), 1);
  }
  NodeId scaled(NodeId x, NodeId gate) {
    return apply(graph_, Opcode::Mul, sometimes() ? std::vector{x, gate} : std::vector{gate, x});
  }
  NodeId gated(NodeId x) { return scaled(x, gate_of(mean_of(x))); }

  NodeId planar(DType dtype, const Shape& shape) {
    return move_axis(graph_, input(dtype, {shape[0], shape[3], shape[1], shape[2]}), 1, 3);
  }
  // Its windows cover each row.
  Window dense_window(const Shape& shape) {
    const auto axis = [&](int64_t size) {
      const int64_t taps = std::min(size, one_of<int64_t>({1, 3, 3, 4, 7}));
      return WindowAxis{taps, between(1, taps), 1, between(0, taps - 1), between(0, taps - 1)};
    };
    return {axis(shape[1]), axis(shape[2])};
  }

  Quantization levels() {
    const DType dtype = one_of({DType::U8, DType::I8});
    return {dtype, 0.03125F, static_cast<int32_t>(between(lowest_of(dtype), highest_of(dtype)))};
  }

  // Scales and biases have so few bits that floats are exact, and ties must round as the reference's do.
  NodeId integer_conv(NodeId x, int32_t zero_point, int64_t outputs, const Window& window, int64_t groups,
                      const Quantization& output, int32_t weight_spread) {
    const Shape kernel = {outputs, window[0].size, window[1].size, shape_of(x)[3] / groups};
    const DType dtype = one_of({DType::U8, DType::I8});
    const int32_t centre = dtype == DType::U8 ? 128 : 0;
    Tensor scales(DType::F32, {outputs}), biases(DType::F32, {outputs});
    for (int64_t c = 0; c < outputs; ++c) {
      scales.set_real(c, std::ldexp(1, static_cast<int>(-between(10, 15))));
      biases.set_real(c, between(-128, 128) / 64.0);
    }
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x;
    operands[kGemmWeights] = add_constant(graph_, random_tensor(random_, dtype, kernel));
    operands[kGemmScale] = add_constant(graph_, scales);
    if (sometimes()) operands[kGemmBias] = add_constant(graph_, biases);
    operands[kGemmZeroPoints] =
        constant(DType::I32, {outputs}, centre - weight_spread, centre + weight_spread);
    const Epilogue epilogue{.activation = one_of({Activation::None, Activation::Clamp}),
                            .clamp_low = -0.5,
                            .clamp_high = 2,
                            .output = output};
    return graph_.add(Conv{window, groups, zero_point, epilogue}, operands);
  }

  NodeId integer_pair(const Shape& shape, int64_t channels, int32_t weight_spread = 0, int32_t shift = 0) {
    const Quantization first = levels(), second = levels();
    const NodeId x = input(first.dtype, shape);
    const NodeId wide =
        integer_conv(x, first.zero_point, channels, first_window(x), 1, second, weight_spread);
    return integer_conv(wide, second.zero_point ^ shift, channels, square(one_of({3, 5}), one_of({1, 2})),
                        channels, levels(), one_of({0, 127}));
  }

  // The passes would drop taps that meet only padding, so the depthwise link is left six pixels a side.
  Window first_window(NodeId x) {
    const Shape shape = shape_of(x);
    if (std::min(shape[1], shape[2]) < 18) return {};
    return square(shape[3] <= 4 ? one_of({1, 3, 3, 7}) : 1, one_of({1, 2}));
  }

  Shape random_image(int i) {
    const int64_t least = i % 2 == 0 ? 18 : 6, most = i % 2 == 0 ? 50 : 12;
    return {one_of({1, 1, 2}), between(least, most), between(least, most), one_of({1, 3, 4, 7, 18})};
  }

  float clamp_low_ = -0.5F;
};

TEST_F(Chains, OfFloats) {
  for (int i = 0; i < 120; ++i) {
    const NodeId y =
        filtered(expanded(input(DType::F32, random_image(i)), between(2, i % 3 == 0 ? 150 : 40)));
    ASSERT_TRUE(i % 5 == 0 ? matches_in_chains(y, 1)
                           : matches_when_fused(projected(y, between(1, 80)), "pointwise", 1))
        << i;
  }
}

TEST_F(Chains, OfIntegersAreExact) {
  for (int i = 0; i < 120; ++i)
    ASSERT_TRUE(matches_in_chains(integer_pair(random_image(i), between(2, i % 3 == 0 ? 150 : 40)), 1, {0}))
        << i;
}

TEST_F(Chains, WithAMaxPoolAfterARelu) {
  for (int i = 0; i < 60; ++i) {
    Tensor x = random_tensor(random_, DType::F32, random_image(i));
    if (i % 3 == 0) x.set_real(between(0, x.size() - 1), i % 2 == 0 ? NAN : -NAN);
    clamp_low_ = i % 10 == 0 ? -0.5F : one_of({0.0F, 0.25F});
    const NodeId image = input(x),
                 wide = float_conv(image, between(1, 70), first_window(image), 1, Activation::Clamp);
    const auto axis = [&] {
      return WindowAxis{3, 2, 1, between(0, 1), between(0, 1), Padding::Explicit, sometimes()};
    };
    const NodeId y = graph_.add(Pool{Pooling::Max, {axis(), axis()}}, {wide});
    ASSERT_TRUE(matches_in_chains(sometimes() ? y : projected(y, between(1, 40)), clamp_low_ < 0 ? 0 : 1))
        << i;
  }
}

TEST_F(Chains, WithAGate) {
  for (int i = 0; i < 80; ++i) {
    Shape shape = random_image(i);
    if (i % 10 == 0) shape = {3, 6, between(520, 700), 3};
    const NodeId y = filtered(expanded(input(DType::F32, shape), between(2, i % 3 == 1 ? 450 : 40)));
    ASSERT_TRUE(matches_when_fused(projected(gated(y), between(1, 80)), "gate", 1)) << i;
  }
}

TEST_F(Chains, KeepANanFromTheGatesOfOtherImages) {
  Tensor x = random_tensor(random_, DType::F32, {3, 9, 10, 6});
  x.set_real(x.size() / 2, NAN);
  EXPECT_TRUE(matches_when_fused(projected(gated(filtered(expanded(input(x), 37))), 9), "gate", 1));
}

TEST_F(Chains, TakeOnlyTheGateOfTheirOwnMean) {
  const auto image = [&] {
    const NodeId wide = float_conv(input(DType::F32, {2, 8, 9, 5}), 20, {}, 1, Activation::None);
    return float_conv(wide, 20, {{{3}, {3}}}, 20, Activation::None);
  };
  const auto stays_apart = [&](const auto& scale) {
    return matches_when_fused(projected(scale(image()), 7), "gate", 0);
  };
  const auto kept = [&](NodeId id) {
    graph_.add_output("kept", id);
    return id;
  };
  EXPECT_TRUE(stays_apart([&](NodeId x) { return scaled(kept(x), gate_of(mean_of(image()))); }));
  EXPECT_TRUE(
      stays_apart([&](NodeId x) { return scaled(x, gate_of(reduce(graph_, Reduction::Max, x, {1, 2}))); }));
  EXPECT_TRUE(stays_apart([&](NodeId x) { return scaled(x, excited(mean_of(x), Activation::Clamp)); }));
  EXPECT_TRUE(stays_apart([&](NodeId x) { return scaled(x, kept(gate_of(mean_of(x)))); }));
  EXPECT_TRUE(stays_apart([&](NodeId x) { return scaled(x, gate_of(kept(mean_of(x)))); }));
  EXPECT_TRUE(stays_apart([&](NodeId x) { return gated(kept(x)); }));
}

TEST_F(Chains, ReadPlanarInput) {
  for (int i = 0; i < 30; ++i) {
    const Shape shape = {one_of({1, 2}), between(18, 21), i % 10 == 0 ? 531 : between(18, 70), between(2, 4)};
    const NodeId wide = float_conv(planar(DType::F32, shape), between(2, 40),
                                   square(one_of({3, 7}), one_of({1, 2})), 1, short_activation());
    ASSERT_TRUE(matches_when_fused(filtered(wide), "ConvChain<planar", 1)) << i;
  }
}

TEST_F(Chains, FirstLayersReadPlanarInputAlone) {
  for (int i = 0; i < 120; ++i) {
    const Shape shape = {one_of({1, 3}), between(2, 12), between(14, i % 8 < 2 ? 900 : 80), between(2, 4)};
    const Quantization given = levels();
    const NodeId x = planar(i % 2 == 0 ? DType::F32 : given.dtype, shape);
    const NodeId y = i % 2 == 0 ? float_conv(x, between(1, 70), dense_window(shape), 1, short_activation())
                                : integer_conv(x, given.zero_point, between(1, 70), dense_window(shape), 1,
                                               levels(), one_of({0, 9}));
    ASSERT_TRUE(matches_when_fused(y, "planar", 1, i % 2 == 0 ? Tolerance{} : Tolerance{0})) << i;
  }
  for (const Window& window : {Window{{{3}, {2, 3}}}, Window{{{3}, {3, 1, 2}}}})
    EXPECT_TRUE(matches_when_fused(
        float_conv(planar(DType::F32, {2, 9, 20, 3}), 5, window, 1, Activation::None), "planar", 0));
  EXPECT_TRUE(matches_when_fused(float_conv(planar(DType::F32, {2, 9, 20, 4}), 6, {}, 2, Activation::None),
                                 "planar", 0));
}

TEST_F(Chains, OfImagesSmallerThanTheWindow) {
  const WindowAxis same{.size = 5, .pad_before = 2, .pad_after = 2};
  const NodeId wide = float_conv(input(DType::F32, {3, 3, 4, 9}), 21, {}, 1, Activation::Clamp);
  EXPECT_TRUE(matches_in_chains(float_conv(wide, 21, {same, same}, 21, Activation::None), 1));
}

TEST_F(Chains, OfImagesWiderThanASlab) {
  for (int i = 0; i < 12; ++i) {
    const Shape shape = {one_of({1, 2}), i % 2 == 0 ? 6 : 18, between(520, 1100), 3};
    const NodeId y = filtered(expanded(input(DType::F32, shape), between(2, 20)));
    ASSERT_TRUE(matches_in_chains(i % 3 == 0 ? y : projected(y, between(1, 9)), 1)) << i;
  }
  EXPECT_TRUE(matches_in_chains(integer_pair({1, 18, 1031, 3}, 9), 1, {0}));
  const Window far = {{{3, 1, 1, 1, 1}, {3, 1, 1, 600, 700}}};
  const NodeId wide = float_conv(input(DType::F32, {1, 4, 9, 5}), 20, {}, 1, Activation::None);
  EXPECT_TRUE(matches_in_chains(float_conv(wide, 20, far, 20, Activation::None), 1));
}

TEST_F(Chains, OfMoreChannelsThanOneGroupOfRingsHolds) {
  const NodeId wide = float_conv(input(DType::F32, {1, 6, 250, 2}), 1100, {}, 1, Activation::Silu);
  EXPECT_TRUE(matches_in_chains(projected(filtered(wide), 3), 1));
}

TEST_F(Chains, NeedNoMoreScratchForAWiderImage) {
  const auto backend = make_backend("cpu", {.threads = 2});
  const auto scratch_for = [&](int64_t width) {
    graph_ = make_graph();
    const NodeId wide = float_conv(input(DType::F32, {1, 8, width, 1}), 2, {}, 1, Activation::None);
    const NodeId y = float_conv(wide, 2, {{{3}, {3}}}, 2, Activation::None);
    graph_.add_output("y", y);
    optimize(graph_, backend->target());
    const NodeId id = graph_.outputs()[0].node;
    Step step{id, &graph_[id].op, std::vector<TensorRef>(graph_[id].operands.size())};
    step.operands[kGemmInput].shape = {1, 8, width, 1};
    return backend->compile(graph_, std::span(&id, 1))->record({.steps = {step}})->scratch_bytes();
  };
  EXPECT_EQ(scratch_for(256 * 400 + 2), scratch_for(256 * 4 + 2));
}

TEST_F(Chains, LeaveAPointwiseLayerToTheDepthwiseOneAfterIt) {
  NodeId y = input(DType::F32, {1, 50, 51, 8});
  for (int i = 0; i < 3; ++i) y = filtered(float_conv(y, 19, {}, 1, Activation::Clamp));
  EXPECT_TRUE(matches_in_chains(y, 3));
}

TEST_F(Chains, DoNotFormWhereTheKernelsWouldBeWrong) {
  const auto wide = [&](Activation activation = Activation::None, bool has_residual = false) {
    return float_conv(input(DType::F32, {1, 13, 14, 5}), 20, {}, 1, activation, has_residual);
  };
  EXPECT_TRUE(matches_in_chains(filtered(wide(Activation::Gelu)), 0));
  EXPECT_TRUE(matches_in_chains(filtered(wide(Activation::None, true)), 0));
  EXPECT_TRUE(matches_in_chains(float_conv(wide(), 20, {{{3}, {3}}}, 20, Activation::None, true), 0));
  for (const Window& window : {Window{{{3}, {5}}}, Window{{{7}, {7}}}, Window{{{3, 3}, {3, 3}}},
                               Window{{{3, 1}, {3, 2}}}, Window{{{3, 1, 2}, {3, 1, 2}}}})
    EXPECT_TRUE(matches_in_chains(float_conv(wide(), 20, window, 20, Activation::None), 0));
  EXPECT_TRUE(matches_in_chains(float_conv(wide(), 20, {{{3}, {3}}}, 10, Activation::None), 0));
  EXPECT_TRUE(matches_in_chains(integer_pair({1, 9, 9, 8}, 20, 5), 0, {0}));
  EXPECT_TRUE(matches_in_chains(integer_pair({1, 9, 9, 8}, 20, 0, 1), 0, {0}));
  const NodeId shared = wide();
  graph_.add_output("wide", shared);
  EXPECT_TRUE(matches_in_chains(filtered(shared), 0));
}

TEST_F(Chains, KeepANanToTheWindowsThatReadIt) {
  for (int i = 0; i < 8; ++i) {
    Tensor x = random_tensor(random_, DType::F32, {2, 30, 31, 6});
    x.set_real(between(0, x.size() - 1), NAN);
    ASSERT_TRUE(
        matches_in_chains(projected(filtered(float_conv(input(x), 37, {}, 1, short_activation())), 9), 1))
        << i;
  }
}

// Callers that find the workers busy do all bands in order, and never expand a row twice.
TEST_F(Chains, GiveTheSameBitsWhicheverThreadTakesABand) {
  const Tensor x = random_tensor(random_, DType::F32, {1, 61, 47, 12});
  graph_.add_output("y", float_conv(filtered(float_conv(input(x), 70, {}, 1, Activation::Silu)), 20, {}, 1,
                                    Activation::None));
  const auto backend = make_backend("cpu", {.threads = 3});
  optimize(graph_, backend->target());
  const Program program(graph_, backend, {});
  const std::vector<Tensor> inputs = {x};
  const Tensor first = program.run(inputs)[0];
  const auto repeat = [&] {
    for (int i = 0; i < 30; ++i)
      EXPECT_EQ(std::memcmp(program.run(inputs)[0].data(), first.data(), first.byte_size()), 0);
  };
  std::thread other(repeat);
  repeat();
  other.join();
}

}  // namespace
}  // namespace nybble
