#include <cmath>

#include "backends/registry.h"
#include "backends/vulkan/support.h"

namespace nybble::vulkan {
namespace {

Backends baseline() { return {backend_for("baseline")}; }

std::vector<Opcode> opcodes(Opcode first, Opcode last) {
  std::vector<Opcode> list;
  for (auto i = static_cast<int>(first); i <= static_cast<int>(last); ++i)
    list.push_back(static_cast<Opcode>(i));
  return list;
}

// Each element is held to its own size, so that large results do not hide errors in small ones.
void expect_each_close(const Case& test, double relative, double absolute) {
  const std::vector<Tensor> expected = test.run(make_backend("reference", {}));
  const std::vector<Tensor> actual = test.run(backend_for("baseline"));
  for (size_t output = 0; output < expected.size(); ++output) {
    for (int64_t i = 0; i < expected[output].size(); ++i) {
      const double a = actual[output].real(i);
      const double e = expected[output].real(i);
      ASSERT_TRUE(a == e || (std::isnan(a) && std::isnan(e)) ||
                  (std::isfinite(e) && std::abs(a - e) <= relative * std::abs(e) + absolute))
          << "output " << output << ", element " << i << " is " << a << " but should be " << e << "\n"
          << to_string(test.graph);
    }
  }
}

// Every pair of the values, as a column and a row.
std::vector<NodeId> all_pairs(Case& test, const Tensor& values) {
  return {test.input(values.reshaped({values.size(), 1})), test.input(values.reshaped({1, values.size()}))};
}

const std::vector<int64_t> kEdgeIntegers = {0,
                                            1,
                                            -1,
                                            2,
                                            -7,
                                            100,
                                            127,
                                            -128,
                                            255,
                                            32767,
                                            -32768,
                                            65535,
                                            INT32_MAX,
                                            INT32_MIN,
                                            UINT32_MAX,
                                            int64_t{1} << 32,
                                            INT64_MAX,
                                            INT64_MIN,
                                            -987654321012345,
                                            12345678901234567,
                                            (int64_t{1} << 53) + 1,
                                            (int64_t{1} << 40) + 65537,
                                            16777217,
                                            3};

TEST(Elementwise, FloatFunctionsHoldAtAllMagnitudes) {
  Case test;
  std::vector<double> values = {0, 0.5, 1, 1.5, 2.5, 3, 44.5, 87, 89, 100, 2047.3, 65536.7, INFINITY, NAN};
  for (int i = -80; i < 40; ++i) values.push_back(std::pow(1.17, i));
  for (double value : std::vector(values)) values.push_back(-value);
  const NodeId x = test.input(reals(F32, values));
  for (Opcode opcode : opcodes(Opcode::Neg, Opcode::HardSwish)) {
    if (opcode != Opcode::Not) test.output(apply(test.graph, opcode, {x}));
  }
  const NodeId huge = test.input(reals(F32, {1e10, -1e10, 1e30, -1e30, 3e38, -3e38}));
  for (Opcode opcode : opcodes(Opcode::Tanh, Opcode::HardSwish))
    test.output(apply(test.graph, opcode, {huge}));
  expect_each_close(test, 1e-5, 5e-7);
}

TEST(Elementwise, FloatPairs) {
  Case test;
  const auto pair =
      all_pairs(test, reals(F32, {0, 1, -1, 2, -3, 0.5, -0.3, 6, 7.25, 33, 1e6, INFINITY, -INFINITY, NAN}));
  for (Opcode opcode : opcodes(Opcode::Add, Opcode::LessOrEqual)) {
    if (opcode < Opcode::And || opcode > Opcode::Xor) test.output(apply(test.graph, opcode, pair));
  }
  expect_each_close(test, 2e-5, 1e-37);
}

TEST(Elementwise, DivisionAndRemainderAreCorrectlyRounded) {
  Case test;
  const std::vector<NodeId> pair = {test.input(random_tensor(test.random, F32, {20000}, -1e4, 1e4)),
                                    test.input(F32, {20000})};
  test.output(apply(test.graph, Opcode::Div, pair));
  test.output(apply(test.graph, Opcode::Remainder, pair));
  EXPECT_TRUE(test.matches(baseline(), {.relative = 0}));
}

TEST(Elementwise, IntegersWrapAndStayWhole) {
  for (DType dtype : {I8, U32, I64}) {
    Case test;
    const auto pair = all_pairs(test, integers(dtype, kEdgeIntegers));
    for (Opcode opcode : opcodes(Opcode::Neg, Opcode::Not)) test.output(apply(test.graph, opcode, {pair[0]}));
    for (Opcode opcode : opcodes(Opcode::Add, Opcode::LessOrEqual)) {
      if (opcode != Opcode::Pow) test.output(apply(test.graph, opcode, pair));
    }
    EXPECT_TRUE(test.matches(baseline()));
  }
}

TEST(Elementwise, Uint64IsNotSigned) {
  Case test;
  const auto pair = all_pairs(test, integers(U64, kEdgeIntegers));
  for (Opcode opcode : {Opcode::Div, Opcode::Less}) test.output(apply(test.graph, opcode, pair));
  EXPECT_TRUE(test.matches(baseline()));
}

TEST(Elementwise, Booleans) {
  Case test;
  const auto pair = all_pairs(test, integers(Bool, {0, 1, 1, 0, 1}));
  test.output(apply(test.graph, Opcode::Not, {pair[0]}));
  for (Opcode opcode : opcodes(Opcode::And, Opcode::Equal)) test.output(apply(test.graph, opcode, pair));
  test.output(apply(test.graph, Opcode::Select, {pair[0], test.input(I64, {5, 5}), test.input(I64, {5})}));
  EXPECT_TRUE(test.matches(baseline()));
}

TEST(Elementwise, CastsRoundAndSaturate) {
  Case test;
  std::vector<double> values = {0,      0.9,   1.00048828125, 1.00146484375, 1.00390625, 127.5,    255.9,
                                256,    65504, 65519,         65520,         3e-8,       6.1e-5,   1e-6,
                                0x1p31, 5e9,   0x1p63,        1e19,          1e30,       INFINITY, NAN};
  for (double value : std::vector(values)) values.push_back(-value);
  const NodeId x = test.input(reals(F32, values));
  const NodeId n = test.input(integers(I64, kEdgeIntegers));
  for (DType dtype : {F16, BF16, Bool, U8, I16, I32, U32, I64, U64}) {
    test.output(cast(test.graph, x, dtype));
    const NodeId stored =
        is_float(dtype) ? test.input(reals(dtype, values)) : test.input(integers(dtype, kEdgeIntegers));
    test.output(cast(test.graph, stored, F32));
  }
  for (DType dtype : {Bool, I8, U32}) test.output(cast(test.graph, n, dtype));
  EXPECT_TRUE(test.matches(baseline(), {.relative = 0}));
}

TEST(Elementwise, QuantizeRoundsTiesToEven) {
  Case test;
  auto quantize = [&](const Tensor& x, double scale, DType dtype) {
    test.output(apply(test.graph, Opcode::Quantize,
                      {test.input(x), add_scalar(test.graph, F32, scale), add_scalar(test.graph, F32, 0)},
                      dtype));
  };
  quantize(reals(F32, {0.25, 0.75, 1.25, 1.75}), 0.5, U8);
  for (float scale : {0.1F, 0.3F, 0.007F, 3.0F, 0.0123F}) {
    std::vector<double> near_ties = {NAN, INFINITY, -INFINITY};
    for (int level = -130; level < 130; ++level) {
      const float tie = (static_cast<float>(level) + 0.5F) * scale;
      near_ties.insert(near_ties.end(), {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    quantize(reals(F32, near_ties), scale, I8);
  }
  EXPECT_TRUE(test.matches(baseline()));
  EXPECT_EQ(test.run(backend_for("baseline"))[0].integers(), (std::vector<int64_t>{0, 2, 2, 4}));
}

TEST(Elementwise, TheLongestExpressionOnTheMostOperands) {
  for (int64_t width : {7, 8}) {
    Case test;
    const std::vector<NodeId> operands = {test.input(U8, {3, 5, width}),
                                          test.input(F32, {1, 1, width}),
                                          test.constant(F32, {3, 1, 1}),
                                          test.input(F16, {1, 5, 1}),
                                          transpose(test.graph, test.input(F32, {5, 3, width}), {1, 0, 2}),
                                          slice(test.graph, test.input(F32, {3, 5, 16}), 2, 4, width)};
    Expression expression;
    for (int i = 0; i < kMaxExpressionOperands; ++i)
      expression.push_back({Opcode::Load, test.graph.dtype(operands[i]), {}, i});
    expression.insert(expression.end(), {{Opcode::Dequantize, F32, {0, 1, 2}},
                                         {Opcode::Cast, F32, {3}},
                                         {Opcode::Literal, F32, {}, 0, 0.37},
                                         {Opcode::Add, F32, {6, 7}}});
    for (uint8_t last = expression.size() - 1; last + 1 < kMaxInstructions; ++last) {
      const uint8_t other = last % 2 == 0 ? 8 : 4 + last / 2 % 2;
      expression.push_back({last % 4 == 0 ? Opcode::Mul : Opcode::Sub, F32, {last, other}});
    }
    test.output(test.graph.add(Elementwise{expression}, operands));
    EXPECT_TRUE(test.matches(baseline()));
  }
}

TEST(Elementwise, RefusesFloat64AndStorageTypesWithAReason) {
  for (DType dtype : {F64, I4}) {
    Case test;
    const NodeId node = cast(test.graph, test.input(F32, {4}), dtype);
    EXPECT_EQ(backend_for("baseline")->refusal(test.graph, node),
              text("there is no Vulkan shader for Elementwise on {}", name_of(dtype)));
  }
}

}  // namespace
}  // namespace nybble::vulkan
