#include <cmath>

#include "backends/cpu/cpu_check.h"

namespace nybble {
namespace {

constexpr Tolerance kTies = {.relative = 1e-5, .off_by_one_share = 0.001};

class Products : public CpuTest {
 protected:
  DType byte_type() { return one_of({DType::U8, DType::I8}); }
  int32_t zero_point_of(DType dtype) {
    return is_8bit(dtype) ? between(lowest_of(dtype), highest_of(dtype)) : 0;
  }

  Quantization quantization() {
    const DType dtype = byte_type();
    return {dtype, between(100, 400) * 1.0137e-4F, zero_point_of(dtype)};
  }

  // Adds the product with a random epilogue, and with weight zero points if it is an integer one.
  template <class Product>
  NodeId finish(Product op, std::vector<NodeId> operands, int64_t depth) {
    operands.resize(kGemmOperandCount, kAbsent);
    const Shape shape = *known_shape(graph_.dims(graph_.add(op, operands)));
    const int64_t columns = shape.back();
    const DType weights = graph_.dtype(operands[kGemmWeights]);
    const bool integer = is_8bit(graph_.dtype(operands[kGemmInput]));
    if (integer && sometimes(3))
      operands[kGemmZeroPoints] = constant(DType::I32, {columns}, lowest_of(weights), highest_of(weights));
    if (integer && sometimes(3)) return graph_.add(op, operands);

    Epilogue& epilogue = op.epilogue;
    if (sometimes()) operands[kGemmBias] = constant(DType::F32, {columns}, -1, 1);
    epilogue.activation = one_of({Activation::None, Activation::Clamp, Activation::Clamp, Activation::Gelu,
                                  Activation::GeluTanh, Activation::Silu, Activation::HardSwish});
    if (epilogue.activation == Activation::Clamp)
      std::tie(epilogue.clamp_low, epilogue.clamp_high) = std::pair(-0.5, 2);
    if (integer) {
      const double scale = 1e-4 / std::sqrt(depth + 1);
      operands[kGemmScale] = constant(DType::F32, {columns}, scale, 2 * scale);
      if (!sometimes(3)) epilogue.output = quantization();
      if (epilogue.output && sometimes(3)) {
        // A step of it is less than one of the output, so a tie here stays within the tolerance.
        epilogue.before_residual = quantization();
        epilogue.before_residual->scale = epilogue.output->scale * 0.61803F;
      }
    }
    if (sometimes()) {
      if (integer && !sometimes(3)) epilogue.residual = quantization();
      operands[kGemmResidual] = input(epilogue.residual ? epilogue.residual->dtype : DType::F32, shape);
    }
    return graph_.add(op, operands);
  }

  // Float sums come out near 1, within the range of the clamp, as scaled integer ones do.
  NodeId weights(DType dtype, const Shape& shape, int64_t depth) {
    const double size = 3 / std::sqrt(depth + 1);
    const Tensor value = is_float(dtype) ? random_tensor(random_, dtype, shape, -size, size)
                                         : random_tensor(random_, dtype, shape);
    return sometimes(4) ? input(value) : add_constant(graph_, value);
  }

  NodeId conv(bool integer, const Shape& shape, int64_t outputs, const Window& window, int64_t groups = 1) {
    const DType dtype = integer ? byte_type() : DType::F32;
    const Shape kernel = {outputs, window[0].size, window[1].size, shape[3] / groups};
    const int64_t depth = element_count(kernel) / outputs;
    return finish(Conv{window, groups, zero_point_of(dtype)},
                  {input(dtype, shape), weights(integer ? byte_type() : dtype, kernel, depth)}, depth);
  }

  NodeId random_conv(bool integer, int64_t groups, int64_t group_inputs, int64_t group_outputs) {
    const Shape shape = {one_of({1, 1, 3}), between(1, 9), between(1, 12), groups * group_inputs};
    return conv(integer, shape, groups * group_outputs,
                {random_window_axis(shape[1]), random_window_axis(shape[2])}, groups);
  }

  NodeId matmul(bool integer, Shape left, Shape right, int64_t rows, int64_t depth, int64_t columns) {
    const DType dtype = integer ? byte_type() : DType::F32;
    const bool transposed = sometimes();
    left.insert(left.end(), {rows, depth});
    right.insert(right.end(), {transposed ? columns : depth, transposed ? depth : columns});
    return finish(MatMul{transposed, zero_point_of(dtype)},
                  {input(dtype, left), weights(integer ? byte_type() : dtype, right, depth)}, depth);
  }

  // Input of whole numbers with 127 in every 16 is unchanged by quantizing it to int8 in blocks.
  NodeId quantized_matmul(QuantizedMatMul op, int64_t rows, int64_t depth, int64_t columns) {
    Tensor x = random_tensor(random_, DType::F32, {rows, depth});
    for (int64_t i = 0; op.allow_int8_input && i < x.size(); ++i)
      x.set_real(i, (i % depth % 16 == 0 ? one_of({-127, 127}) : between(-127, 127)) *
                        std::ldexp(1, -7 - i / depth % 3));
    const int64_t groups = (depth + op.group_size - 1) / op.group_size;
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = input(x);
    operands[kGemmWeights] = constant(DType::U8, {columns, groups, op.group_size * op.bits / 8}, 0, 255);
    const double scale = 6 / (std::sqrt(depth) * (1 << op.bits));  // For sums near 1, as above.
    operands[kGemmGroupScales] = cast(
        graph_, constant(one_of({DType::F32, DType::F16}), {columns, groups}, -scale, scale), DType::F32);
    if (sometimes())
      operands[kGemmZeroPoints] =
          constant(one_of({DType::U8, DType::U8, DType::F32}), {columns, groups}, 0, (1 << op.bits) - 1);
    return finish(op, operands, depth);
  }
};

TEST_F(Products, RandomConvolutions) {
  for (int i = 0; i < 150; ++i)
    ASSERT_TRUE(matches(
        random_conv(i % 3 != 0, 1, one_of({1, 3, 4, 7, 16}), between(1, i % 4 == 0 ? 140 : 35)), kTies))
        << i;
}

TEST_F(Products, RandomGroupedConvolutions) {
  for (int i = 0; i < 60; ++i)
    ASSERT_TRUE(matches(random_conv(i % 3 != 0, between(2, 4), between(1, 8), between(1, 20)), kTies)) << i;
}

TEST_F(Products, RandomDepthwiseConvolutions) {
  for (int i = 0; i < 150; ++i)
    ASSERT_TRUE(matches(random_conv(i % 3 != 0, between(2, i % 4 == 0 ? 150 : 40), 1, 1), kTies)) << i;
}

TEST_F(Products, GroupsWithinAVector) {
  for (int i = 0; i < 200; ++i) {
    const int64_t group = one_of({1, 1, 4, 8, 16}), groups = between(2, 40 / group + 3);
    const Shape shape = {one_of({1, 2}), between(1, 9), between(7, i % 20 == 0 ? 600 : 30), groups * group};
    const WindowAxis across{.size = group == 1 ? one_of({3, 5, 7}) : 3,
                            .stride = one_of({1, 2}),
                            .pad_before = between(0, 4),
                            .pad_after = between(0, 4)};
    ASSERT_TRUE(
        matches(conv(false, shape, groups * group, {random_window_axis(shape[1]), across}, groups), kTies))
        << i;
  }
}

TEST_F(Products, WholeVectorsOfFloatsAreFinishedInRegisters) {
  for (int i = 0; i < 60; ++i)
    ASSERT_TRUE(matches(random_conv(false, one_of({1, 2}), one_of({3, 16, 210}), 8 * between(1, 18)), kTies))
        << i;
}

TEST_F(Products, DepthwiseWindowsThreeWide) {
  for (int i = 0; i < 60; ++i) {
    const int64_t channels = between(2, 40), step = one_of({1, 1, 2});
    const Shape shape = {one_of({1, 2}), between(1, 9), between(12, 30), channels};
    const WindowAxis across{.size = 3, .stride = step, .dilation = step, .pad_before = between(0, 2)};
    ASSERT_TRUE(
        matches(conv(i % 3 != 0, shape, channels, {random_window_axis(shape[1]), across}, channels), kTies))
        << i;
  }
}

TEST_F(Products, ConvolutionsOfManyBlocks) {
  const WindowAxis same{.size = 3, .pad_before = 1, .pad_after = 1};
  for (const bool integer : {false, true, true}) {
    EXPECT_TRUE(matches(conv(integer, {2, 30, 29, 3}, 20, {same, same}), kTies));
    EXPECT_TRUE(matches(conv(integer, {1, 1, 1100, 5}, 7, {WindowAxis{}, same}), kTies));
    EXPECT_TRUE(matches(conv(integer, {1, 5, 6, 171}, 70, {same, same}), kTies));
    EXPECT_TRUE(matches(conv(integer, {40, 4, 4, 8}, 17, {same, same}), kTies));
    EXPECT_TRUE(matches(conv(integer, {2, 17, 45, 70}, 70, {same, same}, 70), kTies));
  }
}

// A matrix unit slides over such images, and also sums across their margins.
TEST_F(Products, PaddedImagesOfWholeSquaresOfBytes) {
  for (int i = 0; i < 24; ++i) {
    const int64_t groups = between(1, 2), channels = 64 * between(1, i % 4 == 1 ? 3 : 1);
    const auto axis = [&] { return WindowAxis{between(1, 3), 1, 1, between(1, 2), between(0, 2)}; };
    const Shape shape = {between(1, 3), i % 8 == 0 ? 3 : between(5, 12), between(7, i % 8 == 0 ? 500 : 15),
                         groups * channels};
    ASSERT_TRUE(
        matches(conv(true, shape, groups * between(1, i % 8 == 0 ? 9 : 80), {axis(), axis()}, groups), kTies))
        << i;
  }
}

// Deep enough that each row of taps has depth_blocks of its own, and padded with what some kernels see as 0.
TEST_F(Products, RowsOfTapsThatMeetOnlyPadding) {
  for (int i = 0; i < 45; ++i) {
    const int64_t dilation = between(1, 7), size = between(2, 4);
    const WindowAxis down{.size = size,
                          .stride = one_of({1, 1, 2, 3}),
                          .dilation = dilation,
                          .pad_before = between(0, size * dilation),
                          .pad_after = (size - 1) * dilation};
    const WindowAxis across{.size = 2, .dilation = between(1, 2), .pad_before = 2};
    const DType dtype = i % 3 == 0 ? DType::F32 : byte_type();
    const int64_t channels = between(150, 400), depth = size * 2 * channels;
    const int32_t zero_point = is_8bit(dtype) ? lowest_of(dtype) + one_of({0, 0, 128}) : 0;
    const NodeId x = input(dtype, {one_of({1, 1, 2}), between(1, 14), between(1, 7), channels});
    const NodeId w =
        weights(is_8bit(dtype) ? byte_type() : dtype, {one_of({5, 16, 70}), size, 2, channels}, depth);
    ASSERT_TRUE(matches(finish(Conv{{down, across}, 1, zero_point}, {x, w}, depth), kTies)) << i;
  }
}

TEST_F(Products, ShapesThatSuitWinograd) {
  for (int i = 0; i < 24; ++i) {
    const auto axis = [&] {
      return WindowAxis{.size = 3, .pad_before = between(0, 2), .pad_after = between(0, 1)};
    };
    const int64_t groups = one_of({1, 1, 2});
    const Shape shape = i % 8 == 7   ? Shape{1, 8, 9, 160 * groups}
                        : i % 8 == 6 ? Shape{1, 4, 270, 32 * groups}
                                     : Shape{one_of({1, 2}), between(8, 15), between(8, 15), 32 * groups};
    ASSERT_TRUE(matches(
        conv(i % 3 != 0, shape, groups * between(16, groups == 1 ? 70 : 20), {axis(), axis()}, groups),
        kTies))
        << i;
  }
}

// Beside a byte dot product, Winograd is chosen only for more channels, in whole tiles.
TEST_F(Products, WideShapesThatSuitWinograd) {
  const WindowAxis same{.size = 3, .pad_before = 1, .pad_after = 1};
  for (const int64_t channels : {64, 96, 160}) {
    const DType dtype = byte_type();
    const NodeId y =
        add_gemm(graph_, Conv{{same, same}, 1, zero_point_of(dtype)}, input(dtype, {1, 24, 27, channels}),
                 constant(DType::I8, {between(65, 80), 3, 3, channels}, -128, 127));
    for (const auto& [variant, kernel] : kernels_for(y))
      EXPECT_EQ(kernel == "winograd_int8", variant != "amx" && !variant.starts_with("neon_")) << variant;
    EXPECT_TRUE(matches(y, {0}));
  }
}

// Input that is extreme in each weight's direction gives the largest sums, here on both sides of the limit
// of exact Winograd.
TEST_F(Products, LargestSumsAreExact) {
  for (const int size : {56, 57, 58, 127}) {
    Tensor x(DType::U8, {1, 10, 10, 512});
    Tensor w(DType::I8, {16, 3, 3, 512});
    for (int64_t i = 0; i < x.size(); ++i) x.set_integer(i, i % 2 * 255);
    for (int64_t i = 0; i < w.size(); ++i) w.set_integer(i, (i + i / (9 * 512)) % 2 == 0 ? size : -size);
    EXPECT_TRUE(matches(
        add_gemm(graph_, Conv{{WindowAxis{3}, WindowAxis{3}}, 1, 9}, input(x), add_constant(graph_, w))));
  }
}

TEST_F(Products, WholePanelsAreRequantizedFromRegisters) {
  for (int i = 0; i < 30; ++i) {
    const int64_t groups = one_of({1, 1, 2});
    const int64_t depth = one_of({0, 5, 64, 130, 900});
    const int64_t columns = groups * one_of({16, 64, 80, 128, 133});
    const DType dtype = byte_type();
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = input(dtype, {1, between(1, 9), between(1, 13), groups * depth});
    operands[kGemmWeights] = weights(DType::I8, {columns, 1, 1, depth}, depth);
    operands[kGemmScale] = constant(DType::F32, {columns}, 0, 2e-4 / std::sqrt(depth + 1));
    if (sometimes()) operands[kGemmBias] = constant(DType::F32, {columns}, -1, 1);
    if (sometimes(4)) operands[kGemmZeroPoints] = constant(DType::I32, {columns}, -9, 9);
    const Epilogue epilogue{.activation = one_of({Activation::None, Activation::Clamp}),
                            .clamp_low = -0.5,
                            .clamp_high = 2,
                            .output = quantization()};
    const Conv op{{WindowAxis{}, WindowAxis{}}, groups, zero_point_of(dtype), epilogue};
    ASSERT_TRUE(matches(graph_.add(op, operands), kTies)) << i;
  }
}

TEST_F(Products, ResultsFarOutsideTheOutputsRangeSaturate) {
  for (const double scale : {0.2, 3e3, 1e30}) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = input(DType::U8, {9, 3000});
    operands[kGemmWeights] = constant(DType::I8, {3000, 115}, -128, 127);
    operands[kGemmScale] = constant(DType::F32, {115}, -scale, scale);
    const Epilogue epilogue{.activation = Activation::Clamp,
                            .clamp_low = -20.4F,
                            .clamp_high = 99.7F,
                            .output = Quantization{byte_type(), 1, 21}};
    EXPECT_TRUE(matches(graph_.add(MatMul{.epilogue = epilogue}, operands), {0})) << scale;
  }
}

TEST_F(Products, RandomMatrices) {
  for (int i = 0; i < 120; ++i)
    ASSERT_TRUE(matches(matmul(i % 3 != 0, {}, {}, between(1, 40), between(1, 70), between(1, 140)), kTies))
        << i;
}

TEST_F(Products, BroadcastBatches) {
  for (int i = 0; i < 40; ++i) {
    const Shape left = {one_of({1, 2}), one_of({1, 3})};
    const Shape right = sometimes(4) ? Shape{} : Shape{one_of({1, 2}), one_of({1, 3})};
    ASSERT_TRUE(
        matches(matmul(sometimes(), left, right, between(1, 9), between(1, 20), between(1, 70)), kTies))
        << i;
  }
}

TEST_F(Products, FloatWeightsThatAreAnInput) {
  for (int i = 0; i < 24; ++i) {
    const bool transposed = i % 2 == 0;
    const int64_t batch = one_of({1, 3}), depth = one_of({5, 193, 601}), columns = one_of({1, 17, 64, 141});
    const NodeId x = input(DType::F32, {batch, one_of({1, 7, 50, 401}), depth});
    const NodeId w = input(random_tensor(
        random_, DType::F32, {batch, transposed ? columns : depth, transposed ? depth : columns}, -0.1, 0.1));
    ASSERT_TRUE(matches(add_gemm(graph_, MatMul{transposed}, x, w))) << i;
  }
}

TEST_F(Products, LongAndEmptySums) {
  for (int i = 0; i < 9; ++i) {
    EXPECT_TRUE(
        matches(matmul(i % 3 != 0, {}, {}, one_of({1, 7, 53}), between(1400, 2800), between(1, 70)), kTies))
        << i;
    EXPECT_TRUE(matches(matmul(i % 3 != 0, {}, {}, 3, 0, 5), kTies)) << i;
  }
}

TEST_F(Products, IntegerSumsDoNotSaturate) {
  const auto filled = [&](DType dtype, const Shape& shape, int value) {
    return random_tensor(random_, dtype, shape, value, value);
  };
  for (const int weight : {127, -128}) {
    const NodeId x = input(filled(DType::U8, {1, 12, 12, 1024}, 255));
    const NodeId w = add_constant(graph_, filled(DType::I8, {32, 3, 3, 1024}, weight));
    for (const Tensor& y : results(add_gemm(graph_, Conv{{WindowAxis{3}, WindowAxis{3}}}, x, w)))
      EXPECT_TRUE(is_close(y, filled(DType::I32, {1, 10, 10, 32}, 255 * weight * 9 * 1024)));
  }
}

TEST_F(Products, RequantizingRoundsTiesToEven) {
  const MatMul op{.epilogue = {.output = Quantization{DType::U8, 0.5F, 3}}};
  std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
  operands[kGemmInput] = input(Tensor::of_integers(DType::U8, {4, 1}, std::vector<int64_t>{1, 3, 5, 7}));
  operands[kGemmWeights] = constant(DType::I8, {1, 1}, 1, 1);
  operands[kGemmScale] = constant(DType::F32, {1}, 0.25, 0.25);
  for (const Tensor& y : results(graph_.add(op, operands)))
    EXPECT_EQ(y.integers(), (std::vector<int64_t>{3, 5, 5, 7}));
}

TEST_F(Products, ClampKeepsNaN) {
  const MatMul op{.epilogue = {.activation = Activation::Clamp, .clamp_low = 0, .clamp_high = 6}};
  const NodeId x = input(Tensor::of_reals(DType::F32, {2, 1}, std::vector<double>{NAN, 9}));
  EXPECT_TRUE(matches(add_gemm(graph_, op, x, constant(DType::F32, {1, 19}, -1, 1))));
}

TEST_F(Products, RandomQuantizedMatrices) {
  for (int i = 0; i < 150; ++i) {
    const QuantizedMatMul op{one_of({2, 4, 4, 4, 8}), one_of({16, 32, 32, 128, 512}), sometimes()};
    ASSERT_TRUE(matches(quantized_matmul(op, between(1, i % 2 == 0 ? 5 : 21),
                                         between(1, i % 5 == 0 ? 900 : 150), between(1, 100))))
        << i;
  }
  for (const bool int8 : {false, true}) EXPECT_TRUE(matches(quantized_matmul({4, 32, int8}, 401, 23, 19)));
}

TEST_F(Products, Int8InputInManyRowsAndLongGroups) {
  for (int i = 0; i < 40; ++i) {
    const QuantizedMatMul op{one_of({2, 4, 4, 8}), one_of({16, 32, 64, 128, 512, 2048}), true};
    const int64_t depth = i % 2 == 0 ? between(1000, 2200) : between(1, 300);
    ASSERT_TRUE(matches(quantized_matmul(op, between(16, 50), depth, between(1, 40)))) << i;
  }
}

TEST_F(Products, Int8InputAtItsExtremesDoesNotOverflow) {
  for (const int bits : {4, 8}) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = input(random_tensor(random_, DType::F32, {2, 512}, -3, -3));
    operands[kGemmWeights] = constant(DType::U8, {5, 1, 64 * bits}, 255, 255);
    operands[kGemmGroupScales] = constant(DType::F32, {5, 1}, 1, 2);
    operands[kGemmZeroPoints] = constant(DType::U8, {5, 1}, 0, 15);
    EXPECT_TRUE(matches(graph_.add(QuantizedMatMul{bits, 512, true}, operands)));
  }
}

}  // namespace
}  // namespace nybble
