#include <cmath>

#include "backends/cpu/cpu_check.h"
#include "backends/registry.h"
#include "runtime/program.h"

namespace nybble {
namespace {

constexpr std::array kFloats = {DType::F32, DType::F64, DType::F16, DType::BF16};
constexpr std::array kIntegers = {DType::U8,  DType::I8,  DType::U16, DType::I16,
                                  DType::U32, DType::I32, DType::U64, DType::I64};

Tolerance one_rounding(DType dtype) {
  return {dtype == DType::F16 ? 1e-3 : dtype == DType::BF16 ? 8e-3 : 1e-6};
}

class Elements : public CpuTest {
 protected:
  // Starts with the awkward values of the type, in an order that `turn` changes.
  NodeId awkward(DType dtype, int turn = 0) {
    Tensor x =
        is_float(dtype) ? random_tensor(random_, dtype, {77}, -4, 4) : random_tensor(random_, dtype, {77});
    const std::array<double, 6> reals = {NAN, INFINITY, 0, 2.5, -0.5, -3};
    const std::array<int64_t, 6> integers = {
        lowest_of(is_float(dtype) ? DType::I8 : dtype), -1, 0, 1, 7, INT64_MAX};
    for (int i = 0; i < 36; ++i) {
      const int which = turn == 0 ? i % 6 : i / 6;
      is_float(dtype) ? x.set_real(i, reals[which]) : x.set_integer(i, integers[which]);
    }
    return input(x);
  }

  void check_opcodes(DType dtype, std::initializer_list<Opcode> opcodes) {
    for (const Opcode opcode : opcodes) {
      std::vector<NodeId> operands;
      if (opcode == Opcode::Select) operands.push_back(input(DType::Bool, {77}));
      while (std::ssize(operands) < arity_of(opcode)) operands.push_back(awkward(dtype, operands.size() % 2));
      EXPECT_TRUE(matches(apply(graph_, opcode, operands), one_rounding(dtype)));
    }
  }

  // Holds each element to its own size, rather than to the largest.
  void check_accuracy(Opcode opcode, double (*exact)(double), double low, double high, double floor) {
    const Tensor x = random_tensor(random_, DType::F32, {4001}, low, high);
    for (const Tensor& y : results(apply(graph_, opcode, {input(x)}))) {
      for (int64_t i = 0; i < x.size(); ++i) {
        const double expected = exact(x.real(i));
        ASSERT_NEAR(y.real(i), expected, 5e-7 * std::abs(expected) + floor)
            << name_of(opcode) << " of " << x.real(i);
      }
    }
  }
};

TEST_F(Elements, EveryFloatOpcode) {
  using enum Opcode;
  for (const DType dtype : kFloats) {
    check_opcodes(dtype, {Neg,       Abs, Sign,    Floor, Ceil,     Round, Sqrt,        Exp,   Log, Sin, Cos,
                          Tanh,      Erf, Sigmoid, Gelu,  GeluTanh, Silu,  HardSwish,   Add,   Sub, Mul, Div,
                          Remainder, Pow, Min,     Max,   Equal,    Less,  LessOrEqual, Select});
  }
}

TEST_F(Elements, EveryIntegerOpcode) {
  using enum Opcode;
  for (const DType dtype : kIntegers)
    check_opcodes(dtype, {Neg, Abs, Sign, Not, Add, Sub, Mul, Div, Remainder, Min, Max, And, Or, Xor, Equal,
                          Less, LessOrEqual, Select});
  check_opcodes(DType::Bool, {Not, And, Or, Xor, Equal, Select});
}

TEST_F(Elements, EveryCast) {
  std::vector<DType> types = {DType::Bool};
  types.insert(types.end(), kFloats.begin(), kFloats.end());
  types.insert(types.end(), kIntegers.begin(), kIntegers.end());
  for (const DType to : types) {
    for (const DType from : types)
      EXPECT_TRUE(matches(apply(graph_, Opcode::Cast, {awkward(from)}, to), {0}));
    for (const DType from : {DType::U4, DType::I4})
      EXPECT_TRUE(matches(cast(graph_, input(from, {37}), to), {0}));
  }
}

TEST_F(Elements, ShortFloatsRoundTripAndRoundToEven) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    Tensor all(dtype, {1 << 16});
    for (int64_t i = 0; i < all.size(); ++i) all.mutable_data<uint16_t>()[i] = i;
    EXPECT_TRUE(matches(cast(graph_, input(all), DType::F32), {0}));
    Tensor halfway(DType::F32, {0x7C00});
    for (int64_t i = 0; i < halfway.size(); ++i) halfway.set_real(i, (all.real(i) + all.real(i + 1)) / 2);
    EXPECT_TRUE(matches(cast(graph_, input(halfway), dtype), {0}));
  }
}

TEST_F(Elements, FunctionsAreAccurate) {
  check_accuracy(Opcode::Exp, [](double x) { return std::exp(x); }, -104, 88.7, 2e-45);
  check_accuracy(Opcode::Log, [](double x) { return std::log(x); }, 0, 3, 0);
  check_accuracy(Opcode::Log, [](double x) { return std::log(x); }, 1e-42, 1e-37, 0);
  for (const double reach : {0.01, 7.0, 100.0, 8000.0, 1e30}) {
    check_accuracy(Opcode::Sin, [](double x) { return std::sin(x); }, -reach, reach, 1e-7);
    check_accuracy(Opcode::Cos, [](double x) { return std::cos(x); }, -reach, reach, 1e-7);
    check_accuracy(Opcode::Tanh, [](double x) { return std::tanh(x); }, -reach, reach, 0);
    check_accuracy(Opcode::Erf, [](double x) { return std::erf(x); }, -reach, reach, 0);
    check_accuracy(Opcode::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -reach, reach, 2e-38);
    check_accuracy(Opcode::Silu, [](double x) { return x / (1 + std::exp(-x)); }, -reach, reach, 2e-36);
    check_accuracy(
        Opcode::Gelu, [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2.0)); }, -reach, reach, 1e-7);
  }
}

TEST_F(Elements, QuantizeAndDequantize) {
  for (const DType dtype : {DType::U8, DType::I8, DType::U16, DType::I16}) {
    const NodeId half = add_scalar(graph_, DType::F32, 0.2);
    EXPECT_TRUE(matches(apply(graph_, Opcode::Quantize,
                              {awkward(DType::F32), half, add_scalar(graph_, DType::F32, 3)}, dtype)));
    EXPECT_TRUE(
        matches(apply(graph_, Opcode::Dequantize,
                      {input(dtype, {9, 37}), input(DType::F32, {37}), constant(DType::F32, {9, 1}, 5, 5)})));
  }
}

TEST_F(Elements, FunctionsOfOneByteAreTables) {
  using enum Opcode;
  for (const DType from : {DType::U8, DType::I8}) {
    for (const int64_t count : {1, 63, 700, 40001}) {
      const Elementwise op{{{Load, from},
                            {Literal, DType::F32, {}, 0, 0.37},
                            {Literal, DType::F32, {}, 0, 5},
                            {Dequantize, DType::F32, {0, 1, 2}},
                            {Floor, DType::F32, {3}},
                            {Quantize, one_of({DType::U8, DType::I8}), {4, 1, 2}}}};
      const NodeId y = graph_.add(op, {input(from, {count})});
      for (const auto& [variant, kernel] : kernels_for(y)) EXPECT_EQ(kernel, "table") << variant;
      EXPECT_TRUE(matches(y, {0}));
      EXPECT_TRUE(matches(graph_.add(op, {transpose(graph_, input(from, {count, 3}), {1, 0})}), {0}));
    }
  }
}

TEST_F(Elements, RandomProgramsOnBroadcastOperands) {
  for (int round = 0; round < 60; ++round) {
    const Shape shape = {between(1, 3), between(1, 4), between(1, 30), one_of({1, 3, 16, 75, 700})};
    const DType dtype = one_of({DType::F32, DType::I16, DType::I64});
    Expression expression = {{.opcode = Opcode::Literal, .dtype = dtype, .integer = 3, .real = 0.75}};
    std::vector<NodeId> operands;
    for (int64_t slot = 0, count = between(1, kMaxExpressionOperands); slot < count; ++slot) {
      Shape own = shape;
      for (int64_t& size : own) size = slot > 0 && sometimes() ? 1 : size;
      operands.push_back(input(dtype, own));
      expression.push_back({.opcode = Opcode::Load, .dtype = dtype, .integer = slot});
    }
    for (int64_t left = between(0, 20); left > 0; --left) {
      const auto earlier = [&] { return static_cast<uint8_t>(between(0, std::ssize(expression) - 1)); };
      expression.push_back({one_of({Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Max, Opcode::Neg}),
                            dtype,
                            {earlier(), earlier()}});
    }
    ASSERT_TRUE(matches(graph_.add(Elementwise{expression}, operands), {0})) << round;
  }
}

TEST_F(Elements, SmallPowersAreProducts) {
  for (const double power : {2, 3}) {
    const Expression expression = {
        {}, {.opcode = Opcode::Literal, .real = power}, {Opcode::Pow, DType::F32, {0, 1}}};
    EXPECT_TRUE(matches(graph_.add(Elementwise{expression}, {awkward(DType::F32)})));
  }
}

TEST_F(Elements, FourBitArithmeticIsRefused) {
  const NodeId x = input(DType::I4, {3});
  EXPECT_EQ(make_backend("cpu", {})->refusal(graph_, apply(graph_, Opcode::Add, {x, x})),
            "there is no Elementwise kernel for int4");
}

}  // namespace
}  // namespace nybble
