// Products and attention in 16-bit floats, on the instruction sets that have them.
#include <cmath>

#include "backends/registry.h"
#include "runtime/program.h"
#include "support/backend_check.h"
#include "support/random_attention.h"

namespace nybble {
namespace {

class Halves : public testing::Test {
 protected:
  void SetUp() override {
    for (const std::string& variant : variants_of("cpu")) {
      const auto backend =
          make_backend("cpu", {.threads = 2, .precision = Precision::Fast, .variant = variant});
      if (kernel_of(product(20, 64, 16), backend) != "matmul_f32") backends_.push_back(backend);
      start_again();
    }
    if (backends_.empty()) GTEST_SKIP() << "this processor has no 16-bit products";
  }

  int64_t between(int64_t low, int64_t high) { return random_between(random_, low, high); }

  // Whole numbers that are so small that even float16 sums of them are exact.
  Tensor whole(const Shape& shape, DType dtype = DType::F32) {
    Tensor x(dtype, shape);
    for (int64_t i = 0; i < x.size(); ++i) x.set_real(i, static_cast<double>(between(-7, 7)));
    return x;
  }

  NodeId input(const Tensor& value) {
    inputs_.push_back(value);
    return add_input(graph_, text("x{}", inputs_.size()), value.dtype(), value.shape());
  }

  template <class Product>
  NodeId with_epilogue(Product op, NodeId x, const Tensor& weights) {
    std::vector<NodeId> operands(kGemmOperandCount, kAbsent);
    operands[kGemmInput] = x;
    operands[kGemmWeights] = add_constant(graph_, weights);
    const Shape shape = *known_shape(graph_.dims(graph_.add(op, operands)));
    if (between(0, 1) == 0) operands[kGemmBias] = add_constant(graph_, whole({shape.back()}));
    if (between(0, 1) == 0) operands[kGemmResidual] = input(whole(shape));
    if (between(0, 1) == 0)
      op.epilogue = {.activation = Activation::Clamp, .clamp_low = -90, .clamp_high = 200};
    return graph_.add(op, operands);
  }

  NodeId product(int64_t rows, int64_t depth, int64_t columns) {
    const bool transposed = between(0, 1) == 0;
    const DType stored = std::array{DType::F32, DType::F16, DType::BF16}[between(0, 2)];
    return with_epilogue(MatMul{transposed}, input(whole({rows, depth})),
                         whole(transposed ? Shape{columns, depth} : Shape{depth, columns}, stored));
  }

  std::string kernel_of(NodeId output, const std::shared_ptr<Backend>& backend) const {
    Graph graph = graph_;
    graph.add_output("y", output);
    std::vector<ProfiledLaunch> profile;
    Program(graph, backend, {}).run(inputs_, {.profile = &profile});
    return profile.back().launch.name;
  }

  void start_again() {
    graph_ = make_graph();
    inputs_.clear();
  }

  void expect_match(NodeId output, double relative = 0) {
    graph_.add_output("y", output);
    for (const auto& backend : backends_)
      EXPECT_TRUE(matches_reference(graph_, {inputs_}, backend, {relative}));
    start_again();
  }

  Random random_{16};
  Graph graph_ = make_graph();
  std::vector<Tensor> inputs_;
  std::vector<std::shared_ptr<Backend>> backends_;
};

TEST_F(Halves, ProductsOfSmallWholeNumbersAreExact) {
  for (int i = 0; i < 60; ++i) {
    const int64_t columns = i % 2 == 0 ? 16 * between(1, 9) : between(1, 140);
    expect_match(product(between(1, i % 3 == 0 ? 5 : 70), between(32, i % 5 == 0 ? 900 : 130), columns));
  }
  expect_match(product(801, 33, 17));
}

TEST_F(Halves, ConvolutionsOfSmallWholeNumbersAreExact) {
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = between(1, 2), channels = 2 * between(2, 20) + 1;
    const auto axis = [&] {
      return WindowAxis{between(3, 4), between(1, 2), between(1, 2), between(0, 2), 6};
    };
    const Window window = {axis(), axis()};
    expect_match(with_epilogue(Conv{window, groups},
                               input(whole({between(1, 2), between(1, 9), between(1, 9), groups * channels})),
                               whole({groups * between(1, 70), window[0].size, window[1].size, channels})));
  }
}

// A matrix unit slides over such images, and also sums across their margins.
TEST_F(Halves, PaddedImagesOfWholeSquaresOfChannels) {
  for (int i = 0; i < 24; ++i) {
    const int64_t groups = between(1, 2), channels = 32 * between(1, i % 4 == 1 ? 5 : 2);
    const auto axis = [&](int64_t size) { return WindowAxis{size, 1, 1, between(1, 2), between(0, 2)}; };
    // Not 3x3, which takes Winograd's inexact transform where there is no such unit.
    const Window window = {axis(between(1, 3)), axis(1 << between(0, 2))};
    Tensor x = whole({between(1, 3), i % 8 == 0 ? 3 : between(5, 12), between(7, i % 8 == 0 ? 500 : 15),
                      groups * channels});
    if (i % 2 == 0) x.set_real(between(0, x.size() - 1), NAN);
    expect_match(with_epilogue(
        Conv{window, groups}, input(x),
        whole({groups * between(1, i % 8 == 0 ? 9 : 80), window[0].size, window[1].size, channels})));
  }
}

TEST_F(Halves, WhatIsNotFiniteStaysInItsRowOrColumn) {
  for (const int64_t rows : {2, 37}) {
    Tensor x = whole({rows, 33}), weights = whole({33, 140});
    x.set_real(33, NAN);
    for (const int64_t column : {16, 64, 128}) weights.set_real(column, INFINITY);
    expect_match(add_gemm(graph_, MatMul{}, input(x), add_constant(graph_, weights)));
  }
}

TEST_F(Halves, LongSumsOfAnySizeLoseLittleMoreThanTheirOperands) {
  for (const auto [x_size, w_size] : {std::pair{30.0, 30.0}, {300.0, 300.0}, {1e-4, 1e-3}, {1e12, 1e-15}}) {
    const auto near = [&](const Shape& shape, double size) {
      return random_tensor(random_, DType::F32, shape, size / 2, size);
    };
    expect_match(add_gemm(graph_, MatMul{}, input(near({9, 5001}, x_size)),
                          add_constant(graph_, near({5001, 20}, w_size))),
                 1e-3);
  }
}

TEST_F(Halves, Attention) {
  for (int i = 0; i < 150; ++i)
    expect_match(add_random_attention(graph_, random_, [&](const Tensor& x) { return input(x); }), 2e-2);
}

TEST_F(Halves, ExactRoundsOnlyTheOperandsOfABfloat16File) {
  for (const auto& fast : backends_) {
    const auto exact = make_backend("cpu", {.variant = fast->device().variant});
    for (const DType file : {DType::F32, DType::F16, DType::BF16}) {
      const bool rounds = file == DType::BF16 && fast->device().fast_operands == file;
      const NodeId x = input(whole({1, 1, 20, 64})), weights = add_constant(graph_, whole({64, 16}, file));
      EXPECT_EQ(kernel_of(add_gemm(graph_, MatMul{.floats = {file}}, x, weights), exact),
                rounds ? "matmul_bf16" : "matmul_f32");
      EXPECT_EQ(kernel_of(add_attention(graph_, {.floats = {file}}, {x, x, x}), exact),
                rounds ? "attention_bf16" : "attention");
      start_again();
    }
  }
}

}  // namespace
}  // namespace nybble
