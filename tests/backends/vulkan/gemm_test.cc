#include <algorithm>
#include <cmath>

#include "backends/vulkan/ops/tiling.h"
#include "backends/vulkan/support.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

using Operands = std::vector<NodeId>;

constexpr Tolerance kTies{.off_by_one_share = 0.002};
constexpr Tolerance kHalf{.relative = 2e-3};

Backends integer_backends() { return backends_for({"baseline", "dot", "matrix"}); }

// With fragments and without, where the device has them.
Backends matrix_backends() {
  Backends backends = backends_for({"matrix"}, Precision::Fast);
  if (capabilities_of("").has_fragments)
    backends.push_back(
        backend_with("", [](Capabilities& used) { used.has_fragments = false; }, Precision::Fast));
  return backends;
}

Operands operands_of(NodeId input, NodeId weights) {
  Operands operands(kGemmOperandCount, kAbsent);
  operands[kGemmInput] = input;
  operands[kGemmWeights] = weights;
  return operands;
}

NodeId constant_between(Case& test, DType dtype, const Shape& shape, double low, double high) {
  return add_constant(test.graph, random_tensor(test.random, dtype, shape, low, high));
}

Quantization random_quantization(Case& test) {
  const DType dtype = test.between(0, 1) == 0 ? U8 : I8;
  return {dtype, std::uniform_real_distribution<float>(0.02F, 0.04F)(test.random),
          static_cast<int32_t>(lowest_of(dtype) + test.between(60, 190))};
}

// Adds the product, with a random epilogue unless `plain`.
void add_output(Case& test, Op op, Operands operands, bool plain) {
  const Shape shape = *known_shape(test.graph.dims(test.graph.add(op, operands)));
  const bool integer = is_8bit(test.graph.dtype(operands[kGemmInput]));
  auto chance = [&] { return !plain && test.between(0, 2) > 0; };
  Epilogue& epilogue = *epilogue_of(op);
  if (integer && !plain) operands[kGemmScale] = constant_between(test, F32, {shape.back()}, 1e-5, 3e-5);
  if (chance()) operands[kGemmBias] = test.constant(F32, {shape.back()});
  if (integer && chance()) epilogue.output = random_quantization(test);
  if (chance()) {
    if (integer && chance()) epilogue.residual = random_quantization(test);
    if (epilogue.output && chance()) epilogue.before_residual = random_quantization(test);
    operands[kGemmResidual] = test.input(epilogue.residual ? epilogue.residual->dtype : F32, shape);
  }
  if (chance()) epilogue.activation = static_cast<Activation>(test.between(1, 5));
  epilogue.clamp_low = -0.5F;
  epilogue.clamp_high = 2;
  test.output(test.graph.add(op, operands));
}

struct ConvSizes {
  int64_t groups, inputs, outputs;  // Channels of each group.
  int64_t image = 0;                // Random and small if 0.
  int64_t side = 0;                 // Of the window; likewise.
};

void add_conv(Case& test, bool integer, const ConvSizes& sizes, bool plain, bool zero_points = true) {
  auto type = [&] { return !integer ? F32 : test.between(0, 1) == 0 ? U8 : I8; };
  const DType input_type = type();
  const DType weight_type = zero_points || !integer ? type() : I8;
  Conv conv{.groups = sizes.groups};
  for (WindowAxis& axis : conv.window) {
    axis = {sizes.side > 0 ? sizes.side : test.between(2, 4), test.between(1, 2), test.between(1, 2),
            test.between(0, 2), test.between(0, 2)};
  }
  auto side = [&] { return sizes.image > 0 ? sizes.image : test.between(7, 12); };
  const int64_t channels = sizes.groups * sizes.outputs;
  const Shape weight_shape = {channels, conv.window[0].size, conv.window[1].size, sizes.inputs};
  Operands operands =
      operands_of(test.input(input_type, {test.between(1, 2), side(), side(), sizes.groups * sizes.inputs}),
                  test.between(0, 3) == 0 ? test.input(weight_type, weight_shape)
                                          : test.constant(weight_type, weight_shape));
  if (integer)
    conv.input_zero_point = static_cast<int32_t>(test.between(lowest_of(input_type), highest_of(input_type)));
  if (integer && zero_points) {
    const double middle = weight_type == U8 ? 128 : 0;
    operands[kGemmZeroPoints] = constant_between(test, I32, {channels}, middle - 20, middle + 20);
  }
  add_output(test, conv, operands, plain);
}

struct QuantizedSizes {
  int64_t rows, depth, columns;
  int bits;
  int64_t group_size;
  std::optional<DType> zero_points;
};

void add_quantized(Case& test, const QuantizedSizes& s) {
  const Shape groups = {s.columns, ceil_div(s.depth, s.group_size)};
  Operands operands = operands_of(test.input(F32, {s.rows, s.depth}),
                                  test.constant(U8, {groups[0], groups[1], s.group_size * s.bits / 8}));
  const DType scales = s.columns % 8 == 0 ? F16 : F32;
  operands[kGemmGroupScales] = cast(
      test.graph, constant_between(test, scales, groups, -0.5 / (1 << s.bits), 1.0 / (1 << s.bits)), F32);
  if (s.zero_points)
    operands[kGemmZeroPoints] = constant_between(test, *s.zero_points, groups, 0, (1 << s.bits) - 1);
  add_output(test, QuantizedMatMul{s.bits, s.group_size}, operands, false);
}

const std::vector<ConvSizes> kConvSizes = {{1, 3, 20}, {1, 32, 19}, {3, 4, 5}, {2, 16, 24},
                                           {12, 1, 1}, {7, 1, 1},   {4, 1, 3}};

Backends mixed_dot_backends() {
  if (backends_for({"dot"}).empty()) return {};
  return {backend_with("dot", [](Capabilities& used) { used.mixed_dot = true; }, Precision::Fast)};
}

TEST(Conv, Float) {
  Case test;
  for (int round = 0; round < 4; ++round) {
    for (const ConvSizes& sizes : kConvSizes) add_conv(test, false, sizes, round == 0);
  }
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
  EXPECT_TRUE(test.matches(backends_for({"matrix"}, Precision::Fast), kHalf));
}

TEST(Conv, IntegerSumsAreExact) {
  Case test;
  for (int round = 0; round < 4; ++round) {
    for (const ConvSizes& sizes : kConvSizes) add_conv(test, true, sizes, true, sizes.groups != 2);
  }
  EXPECT_TRUE(test.matches(integer_backends()));
}

TEST(Conv, IntegerSumsAreExactWithMixedDotProducts) {
  Case test;
  for (const ConvSizes& sizes : kConvSizes) add_conv(test, true, sizes, true, sizes.groups != 2);
  EXPECT_TRUE(test.matches(mixed_dot_backends()));
}

TEST(Conv, IntegerEpilogues) {
  Case test;
  for (int round = 0; round < 8; ++round) {
    for (const ConvSizes& sizes : kConvSizes) add_conv(test, true, sizes, false, sizes.groups != 2);
  }
  EXPECT_TRUE(test.matches(integer_backends(), kTies));
}

TEST(Conv, AsOnALargeGpu) {
  Case test;
  for (bool integer : {false, true}) {
    add_conv(test, integer, {12, 1, 1, 0, 3}, false);
    add_conv(test, integer, {1, 64, 20, 0, 2}, false);
  }
  EXPECT_TRUE(test.matches({backend_with("baseline", act_as_large_gpu)}, kTies));
}

TEST(Product, EveryTiling) {
  Case integer, real, quantized;
  add_conv(integer, true, {1, 48, 140, 17, 3}, true);
  add_conv(real, false, {1, 20, 140, 17, 3}, false);
  add_quantized(quantized, {141, 328, 140, 4, 32, U8});
  auto check_each = [&](const std::string& variant, bool as_gpu, const std::vector<const Case*>& cases,
                        int64_t registers = 0) {
    Capabilities capabilities = capabilities_of(variant);
    if (as_gpu) act_as_large_gpu(capabilities);
    if (registers > 0) capabilities.profile.registers = registers;
    capabilities.has_fragments = false;
    const size_t count = std::max(tilings_for(capabilities, {.matrix = capabilities.int8_matrix}).size(),
                                  tilings_for(capabilities, {.matrix = capabilities.half_matrix}).size());
    const auto backend =
        backend_with(variant, [&](Capabilities& used) { used = capabilities; }, Precision::Fast);
    for (size_t number = 0; number < count; ++number) {
      backend->tuner()->force(number);
      for (const Case* test : cases) {
        EXPECT_TRUE(test->matches({backend}, capabilities.half_matrix ? kHalf : Tolerance{}))
            << "tiling " << number;
      }
    }
  };
  for (const std::string& variant : variants_of("vulkan")) {
    if (variant == "subgroup") continue;
    // Emulated matrices take minutes to compile at a GPU's tilings, so those need a GPU.
    const bool software = capabilities_of(variant).software;
    if (!software || variant != "baseline") check_each(variant, false, {&integer, &real, &quantized});
    if (software && variant == "dot") check_each(variant, true, {&real, &quantized});
    if (variant == "dot") check_each(variant, true, {&integer, &real, &quantized}, 88);
  }
}

TEST(MatMul, BatchesBroadcastAndWeightsMayVary) {
  const std::vector<std::pair<Shape, Shape>> shapes = {{{1, 70}, {70, 33}},
                                                       {{2, 3, 9, 32}, {32, 20}},
                                                       {{2, 1, 9, 13}, {1, 3, 13, 6}},
                                                       {{3, 9, 32}, {3, 32, 20}},
                                                       {{9, 0}, {0, 20}}};
  for (DType dtype : {F32, U8}) {
    Case test;
    for (auto [input, weights] : shapes) {
      for (bool transposed : {false, true}) {
        if (transposed) std::swap(weights.back(), weights.end()[-2]);
        const NodeId w = test.between(0, 1) == 0 ? test.input(dtype, weights) : test.constant(dtype, weights);
        const NodeId x = test.input(dtype, input);
        add_output(test, MatMul{transposed, dtype == U8 ? 200 : 0}, operands_of(x, w), dtype == U8);
      }
    }
    EXPECT_TRUE(test.matches(dtype == U8 ? integer_backends() : Backends{backend_for("baseline")}));
  }
}

TEST(MatMul, PairsOfProductsDoNotSaturate) {
  Case test;
  test.output(add_gemm(test.graph, MatMul{}, test.input(filled(U8, {1, 2}, 255)),
                       add_constant(test.graph, filled(I8, {2, 1}, 127))));
  for (const auto& backend : integer_backends()) EXPECT_EQ(test.run(backend)[0].integer(0), 64770);
}

void add_every_format(Case& test, int64_t rows) {
  add_quantized(test, {rows, 23, 19, 4, 16, {}});
  add_quantized(test, {rows, 576, 40, 4, 128, U8});
  add_quantized(test, {rows, 100, 33, 8, 32, F32});
  add_quantized(test, {rows, 72, 40, 2, 64, {}});
}

TEST(QuantizedMatMul, EveryFormatAtFewAndManyRows) {
  Case test;
  for (int64_t rows : {1, 7, 19}) add_every_format(test, rows);
  add_quantized(test, {2, 2056, 16, 8, 256, {}});
  Backends backends = backends_for({"baseline", "subgroup"});
  EXPECT_TRUE(test.matches(backends));

  Case long_rows;
  for (int64_t depth : {1000, 4096}) add_quantized(long_rows, {1, depth, 16, 4, 32, {}});
  EXPECT_TRUE(long_rows.matches({backend_with("", act_as_large_gpu)}));
}

TEST(QuantizedMatMul, EveryFormatOnMatrices) {
  Case test;
  add_every_format(test, 19);
  EXPECT_TRUE(test.matches(matrix_backends(), kHalf));
}

TEST(QuantizedMatMul, EveryFormatAndDivisionInFragments) {
  if (!capabilities_of("").has_fragments) GTEST_SKIP() << "it needs a GPU with 16x8x16 matrices";
  Case test;
  for (const int64_t rows : {3, 13, 27, 75}) add_every_format(test, rows);
  for (const int64_t rows : {5, 16, 70}) add_quantized(test, {rows, 2112, 290, 4, 64, U8});
  for (const int64_t cores : {1, 3, 128}) {
    const auto backend = backend_with("", [&](Capabilities& used) { used.cores = cores; }, Precision::Fast);
    EXPECT_TRUE(test.matches({backend}, kHalf)) << cores << " cores";
    std::vector<ProfiledLaunch> launches;
    Program(test.graph, backend, strict()).run(test.inputs, {.profile = &launches});
    auto is_direct = [](const auto& entry) { return entry.launch.name == "QuantizedFragments"; };
    EXPECT_EQ(std::ranges::count_if(launches, is_direct), test.graph.outputs().size());
  }
}

// Whole numbers that reach 127 in each block of 32 lose nothing as int8, so the tolerance is float's.
TEST(QuantizedMatMul, Int8Input) {
  Case test;
  for (int64_t rows : {1, 3}) add_every_format(test, rows);
  add_quantized(test, {1, 4096, 16, 4, 32, {}});
  EXPECT_TRUE(test.matches(backends_for({"dot"}, Precision::Fast), {.relative = 1e-2}));
  for (Tensor& input : test.inputs) {
    for (int64_t i = 0; i < input.size(); ++i) {
      input.set_real(i, (i % input.shape()[1] % 32 == 1 ? 127 : std::round(127 * input.real(i))) / 128.0);
    }
  }
  EXPECT_TRUE(test.matches(backends_for({"dot"}, Precision::Fast)));
  EXPECT_TRUE(test.matches(mixed_dot_backends()));
}

TEST(QuantizedMatMul, TexturesGiveTheSameBitsAsBuffers) {
  for (const std::string& variant : variants_of("vulkan")) {
    const Precision precision =
        variant == "dot" || variant.starts_with("matrix") ? Precision::Fast : Precision::Exact;
    Case test;
    for (const int64_t rows : {1, 19}) {
      const bool has_own_shader = variant == "baseline" || variant.starts_with("matrix") == (rows > 1);
      if (has_own_shader) add_every_format(test, rows);
    }
    const auto textured = backend_for(variant + "+texture", precision);
    EXPECT_TRUE(
        test.matches({textured}, precision == Precision::Fast ? Tolerance{.relative = 1e-2} : Tolerance{}));
    const std::vector<Tensor> expected = test.run(backend_for(variant, precision));
    for (size_t i = 0; const Tensor& output : test.run(textured))
      EXPECT_TRUE(is_close(output, expected[i++], {.relative = 0}));

    std::vector<ProfiledLaunch> launches;
    Program(test.graph, textured, strict()).run(test.inputs, {.profile = &launches});
    EXPECT_TRUE(std::ranges::any_of(
        launches, [](const auto& entry) { return entry.launch.name.starts_with("Texture"); }));
  }
}

TEST(QuantizedMatMul, IsDeclinedPastTheLargestTexture) {
  const auto small =
      backend_with("+texture", [](Capabilities& capabilities) { capabilities.largest_image = 8; });
  for (const auto& [depth, columns] : {std::pair{64, 32}, {64, 33}, {65, 32}}) {
    Case test;
    add_quantized(test, {1, depth, columns, 4, 32, {}});
    EXPECT_TRUE(depth + columns == 96
                    ? test.matches({small})
                    : fails_with(ErrorKind::Unsupported, "texels, over the Vulkan device's limit of 8",
                                 [&] { test.run(small); }));
  }
}

TEST(QuantizedMatMul, ManyRowsAndColumns) {
  Case test;
  add_quantized(test, {513, 96, 1028, 4, 32, U8});
  EXPECT_TRUE(test.matches(matrix_backends(), kHalf));
}

TEST(QuantizedMatMul, FastSumsPassTheRangeOfFloat16) {
  for (int64_t rows : {1, 19}) {
    Case test;
    Operands operands = operands_of(test.input(filled(F32, {rows, 128}, 100)),
                                    add_constant(test.graph, filled(U8, {19, 1, 64}, 0)));
    operands[kGemmGroupScales] = add_constant(test.graph, filled(F32, {19, 1}, 1));
    test.output(test.graph.add(QuantizedMatMul{4, 128}, operands));
    for (const auto& backend : backends_for({"baseline", "matrix"}, Precision::Fast)) {
      EXPECT_TRUE(is_close(test.run(backend)[0], filled(F32, {rows, 19}, -102400), kHalf));
    }
  }
}

}  // namespace
}  // namespace nybble::vulkan
