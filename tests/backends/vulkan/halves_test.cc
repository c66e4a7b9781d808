// Tensors that are stored in 16 bits, with every candidate of each kernel.
#include <cmath>
#include <set>

#include "backends/vulkan/support.h"
#include "support/random_attention.h"

namespace nybble::vulkan {
namespace {

Tolerance rounding_of(DType half) { return {.relative = half == F16 ? 2e-3 : 16e-3}; }

// Or the best variant, on a device that has none.
std::string best_matrices() {
  const std::vector<std::string> variants = variants_of("vulkan");
  for (const char* name : {"matrix2", "matrix"}) {
    if (std::ranges::count(variants, name) > 0) return name;
  }
  return "";
}

std::vector<DType> matrix_types() {
  std::vector<DType> types;
  for (const DType half : {F16, BF16}) {
    if (capabilities_of(best_matrices()).matrix_for(half)) types.push_back(half);
  }
  return types;
}

// Returns the shaders that ran.
std::set<std::string> expect_every_candidate(const Case& test, const std::string& variant,
                                             Tolerance tolerance) {
  const auto backend = backend_with(variant, [](Capabilities&) {});
  std::set<std::string> shaders;
  for (size_t number = 0, count = 1; number < count; ++number) {
    backend->tuner()->force(number);
    EXPECT_TRUE(test.matches({backend}, tolerance)) << "candidate " << number;
    std::vector<ProfiledLaunch> launches;
    Program(test.graph, backend, strict()).run(test.inputs, {.profile = &launches});
    for (const ProfiledLaunch& entry : launches) {
      count = std::max(count, entry.launch.choice.candidates);
      shaders.insert(entry.launch.name);
    }
  }
  return shaders;
}

void add_half_product(Case& test, Op op, NodeId input, NodeId weights, DType result,
                      std::optional<DType> residual) {
  const Shape shape = *known_shape(test.graph.dims(add_gemm(test.graph, op, input, weights)));
  std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
  operands[kGemmInput] = input;
  operands[kGemmWeights] = weights;
  operands[kGemmBias] = test.constant(F32, {shape.back()});
  operands[residual ? kGemmResidual : kGemmScale] =
      residual ? test.input(*residual, shape) : test.constant(F32, {shape.back()});
  floats_of(op)->result = result;
  epilogue_of(op)->activation = residual ? Activation::None : Activation::Gelu;
  test.output(test.graph.add(op, operands));
}

TEST(Halves, Products) {
  const bool is_gpu = !capabilities_of("").software;
  for (const DType half : matrix_types()) {
    Case test;
    add_half_product(test, MatMul{}, test.input(half, {9, 37}), test.constant(half, {37, 21}), half, half);
    add_half_product(test, MatMul{true}, test.input(half, {19, 40}), test.constant(I8, {20, 40}), F32, {});
    if (is_gpu) {
      add_half_product(test, MatMul{}, test.input(half, {263, 192}), test.constant(half, {192, 264}), half,
                       {});
      add_half_product(test, MatMul{}, test.input(half, {263, 80}), test.constant(half, {80, 264}), F32,
                       half == F16 ? F32 : half);
      add_half_product(test, Conv{{WindowAxis{3, 2, 1, 1, 1}, WindowAxis{2}}},
                       test.input(half, {2, 9, 11, 6}), test.constant(half, {12, 3, 2, 6}), half, F32);
    }
    EXPECT_EQ(expect_every_candidate(test, best_matrices(), rounding_of(half))
                  .contains(half == F16 ? "GemmHalfWorkgroup" : "GemmBfloatWorkgroup"),
              best_matrices() == "matrix2");
  }
}

TEST(Halves, GroupedWeights) {
  if (matrix_types().empty()) GTEST_SKIP() << "it needs matrices";
  Case test;
  for (const auto [rows, depth] : {std::pair{1, 96}, {2, 75}, {13, 128}, {75, 100}}) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = test.input(F16, {rows, depth});
    operands[kGemmWeights] = test.constant(U8, {40, (depth + 31) / 32, 16});
    operands[kGemmGroupScales] = test.constant(F32, {40, (depth + 31) / 32});
    test.output(test.graph.add(QuantizedMatMul{4, 32}, operands));
  }
  expect_every_candidate(test, best_matrices(), rounding_of(F16));
}

TEST(Halves, DepthwiseLines) {
  Case test;
  for (const auto [side, stride] : {std::pair{3, 1}, {5, 2}}) {
    const WindowAxis axis{side, stride, 1, 1, 2};
    const DType dtype = stride == 1 && !matrix_types().empty() ? F16 : F32;
    add_half_product(test, Conv{{axis, axis}, 12}, test.input(dtype, {2, 7, 19, 12}),
                     test.constant(F16, {12, side, side, 1}), dtype, {});
  }
  test.output(add_gemm(test.graph, Conv{{WindowAxis{3}, WindowAxis{3, 1, 1, 1, 1}}, 8, 200},
                       test.input(U8, {1, 5, 11, 8}), test.constant(I8, {8, 3, 3, 1})));
  EXPECT_TRUE(expect_every_candidate(test, matrix_types().empty() ? "" : "matrix", rounding_of(F16))
                  .contains("DepthwiseRowsInt8"));
}

TEST(Halves, NormsPoolsAndMeans) {
  for (const auto [from, to] : {std::pair{F16, F32}, {F32, F16}, {BF16, BF16}}) {
    Case test;
    for (const int64_t width : {37, 64}) {
      const NodeId x = test.input(from, {2, 5, 3, width});
      test.output(test.graph.add(Norm{.floats = {.result = to}}, {x, test.constant(F32, {width}), kAbsent}));
      test.output(test.graph.add(
          Reduce{.reduction = Reduction::Mean, .begin = 1, .end = 3, .floats = {.result = to}}, {x}));
      test.output(test.graph.add(Pool{.pooling = Pooling::Average,
                                      .window = {WindowAxis{2}, WindowAxis{2}},
                                      .floats = {.result = to}},
                                 {x}));
    }
    EXPECT_TRUE(test.matches({backend_for("baseline")}, rounding_of(to == BF16 ? BF16 : F16)));
  }
}

TEST(Flash, RandomFormsInEveryTiling) {
  const bool is_gpu = !capabilities_of("").software;
  std::vector<DType> types = matrix_types();
  types.push_back(F32);
  for (const DType dtype : types) {
    Case test(7);
    for (int i = 0; i < (is_gpu ? 10 : 4);) {
      const NodeId y = add_random_attention(
          test.graph, test.random, [&](const Tensor& x) { return test.input(x); }, dtype);
      if (*test.graph.dims(y)[1].known() < 8) continue;
      test.output(y);
      ++i;
    }
    expect_every_candidate(test, dtype == F32 ? "" : best_matrices(),
                           dtype == F32 ? Tolerance{} : rounding_of(dtype));
  }
}

TEST(Flash, LargeHeads) {
  if (capabilities_of("").software || matrix_types().empty())
    GTEST_SKIP() << "emulated matrices compile too slowly";
  Case test;
  for (const int64_t size : {64, 80, 128, 256}) {
    test.output(add_attention(test.graph,
                              {.scale = 0.3F, .right_window = size == 64 ? Attention::kUnbounded : 0},
                              {test.input(F16, {1, 2, 141, size}), test.input(F16, {1, 1, 271, size}),
                               test.input(F16, {1, 1, 271, size})}));
  }
  const std::set<std::string> shaders = expect_every_candidate(test, best_matrices(), rounding_of(F16));
  EXPECT_TRUE(shaders.contains("FlashMatrix"));
  EXPECT_EQ(shaders.contains("FlashFragments"), capabilities_of("").has_fragments);
}

TEST(Flash, PutsTheHeadsFirstWithoutACopy) {
  std::vector<DType> types = matrix_types();
  types.push_back(F32);
  for (const DType dtype : types) {
    Case test;
    const NodeId y = add_attention(test.graph, {.scale = 0.3F},
                                   {test.input(dtype, {2, 6, 37, 16}), test.input(dtype, {2, 3, 21, 16}),
                                    test.input(dtype, {2, 3, 21, 24})});
    test.output(transpose(test.graph, y, {0, 2, 1, 3}));
    for (const std::string& shader : expect_every_candidate(test, dtype == F32 ? "" : best_matrices(),
                                                            dtype == F32 ? Tolerance{} : rounding_of(dtype)))
      EXPECT_TRUE(shader.starts_with("Flash") || shader.ends_with("load")) << shader;
  }
}

TEST(DynamicLevels, FeedAProduct) {
  Case test;
  for (const int64_t rows : {3, 301}) {
    const NodeId x = test.input(random_tensor(test.random, F32, {rows, 75}, -1, 3));
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    test.output(operands[kGemmInputLevels] = test.graph.add(DynamicLevels{}, {x}));
    operands[kGemmInput] = test.input(U8, {rows, 75});
    operands[kGemmWeights] = test.constant(rows == 3 ? U8 : I8, {75, 21});
    test.output(test.graph.add(MatMul{}, operands));
    operands[kGemmScale] = test.constant(F32, {21});
    test.output(test.graph.add(MatMul{}, operands));
  }
  EXPECT_TRUE(test.matches(backends_for({"baseline", "matrix"})));
}

}  // namespace
}  // namespace nybble::vulkan
