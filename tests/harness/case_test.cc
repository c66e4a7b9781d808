#include "harness/case.h"

#include <gtest/gtest.h>

#include <cmath>

#include "harness/compare.h"
#include "harness/markup.h"
#include "harness/seeded.h"
#include "harness/suites.h"
#include "runtime/session.h"

namespace nybble::harness {
namespace {

std::vector<Tensor> run(std::string_view body) {
  const Case built = build_case(body, 1);
  SessionOptions options;
  options.backend = "reference";
  return Session(onnx::read_model_bytes(built.model), options).run(built.inputs);
}

std::string complaint(std::string_view line) {
  try {
    build_case(parse_case_line(line).at(0).body, 1);
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

TEST(CaseLines, ParametersMultiplyAndNameTheCases) {
  const auto cases =
      parse_cases("# note\nadd_${n}d n=1|2 shape=2,3|4:  # why\n  Abs(f32[$shape,$n])\n\nb: c", "f");
  ASSERT_EQ(cases.size(), 5);
  EXPECT_EQ(cases[0].name, "add_1d");
  EXPECT_EQ(cases[0].id, "add_1d_2x3");
  EXPECT_EQ(cases[0].body, "Abs(f32[2,3,1])");
  EXPECT_EQ(cases[3].id, "add_2d_4");
  EXPECT_EQ(cases[4].body, "c");
}

TEST(CaseLines, FilesFromWindowsReadTheSame) {
  const auto cases = parse_cases("\xEF\xBB\xBF# note\r\na: b\r\n", "f");
  ASSERT_EQ(cases.size(), 1);
  EXPECT_EQ(cases[0].body, "b");
}

TEST(CaseBody, BuildsNetworksWithLiteralsAndSeveralOutputs) {
  const auto outputs =
      run("opset 18; x = input i32[2,2]{1,2,3,4}; a, b = Split(x, axis=1, num_outputs=2);"
          "Reshape(Sub(a, Mul(b, i32{10})), [-1]), Clip(Cast(x, to=f32), _, 2.5)");
  EXPECT_EQ(outputs.at(0).integers(), (std::vector<int64_t>{-19, -37}));
  EXPECT_EQ(outputs.at(1).real(3), 2.5);
}

TEST(CaseBody, ReadsEachKindOfAttribute) {
  EXPECT_EQ(run("LeakyRelu(input f32{-2}, alpha=0.25)")[0].real(0), -0.5);
  EXPECT_EQ(run("Pad(input i8{1,2}, [1,0], mode=edge)")[0].integers(), (std::vector<int64_t>{1, 1, 2}));
  EXPECT_EQ(run("Add(ConstantOfShape([2], value=i8[1]{7}), input i8{1})")[0].integer(1), 8);
}

TEST(CaseBody, SeededOperandsFollowTheSeedAndTheRange) {
  const char* body = "Add(f32[n=50]~2..3, f32[50]~2..3)";
  const Case built = build_case(body, 7);
  const Tensor& first = built.inputs.at("input_0");
  for (int i = 0; i < 50; ++i) EXPECT_NEAR(first.real(i), 2.5, 0.5);
  EXPECT_EQ(compare(first, build_case(body, 7).inputs.at("input_0")).unequal_count(), 0);
  EXPECT_EQ(compare(first, build_case(body, 8).inputs.at("input_0")).unequal_count(), 50);
  EXPECT_EQ(compare(first, built.inputs.at("input_1")).unequal_count(), 50);
  EXPECT_EQ(to_string(onnx::read_model_bytes(built.model).graph.inputs[0]), "float32[n]");
  for (uint64_t seed = 0; seed < 20; ++seed)
    EXPECT_EQ(seeded_tensor(DType::Bool, {}, {0, 1}, seed).integer(0), 1);
}

TEST(CaseBody, AConvolutionUsesItsOutputRangeWithoutSaturating) {
  const Tensor y = run("conv(in=12, out=8, size=9, kernel=3, stride=2, pad=1, groups=2)")[0];
  ASSERT_EQ(y.shape(), (Shape{1, 5, 5, 8}));
  Difference from_zero_point;
  for (const int64_t value : y.integers()) from_zero_point.add(value, 131);
  EXPECT_NEAR(from_zero_point.mean_error(), 24, 8);
  EXPECT_EQ(run("int4(m=3, k=40, n=5)")[0].shape(), (Shape{3, 5}));
}

TEST(CaseBody, MistakesAreNamed) {
  EXPECT_EQ(complaint("Add(f32[2] f32[2])"), "expected ',' or ')' at 'f32[2])'");
  EXPECT_EQ(complaint("Abs(x)"), "'x' is not defined");
  EXPECT_EQ(complaint("Abs(f33[2])"), "'f33' is not a type such as f32, u8 or int64");
  EXPECT_EQ(complaint("Abs(u8{256})"), "uint8 does not hold 256");
  EXPECT_EQ(complaint("Abs(u8[2]~-1..4)"), "-1..4 is not a range of uint8");
  EXPECT_EQ(complaint("Abs(f32[3]{1,2})"), "shape [3] takes 3 values, not 2");
  EXPECT_EQ(complaint("a: Abs($t[2])"), "there is no parameter 't'");
  EXPECT_EQ(complaint("int4(k=32)"), "int4 needs 'n', from 1 to 16777216");
}

TEST(Suites, AreEmbedded) { EXPECT_EQ(built_in_cases("bench/conv.txt").at(0).id, "conv3x3_64to64_128"); }

TEST(Difference, MeasuresErrorsAndSeesSpecialValues) {
  Difference difference;
  difference.add(3.5, 3);
  difference.add(4, 4);
  EXPECT_EQ(difference.largest_error(), 0.5);
  EXPECT_EQ(difference.mean_error(), 0.25);
  EXPECT_NEAR(difference.snr_db(), 20, 1e-9);
  difference.add(NAN, NAN);
  difference.add(INFINITY, INFINITY);
  EXPECT_EQ(difference.unequal_count(), 1);
  difference.add(NAN, 1);
  EXPECT_EQ(difference.largest_error(), INFINITY);
  EXPECT_EQ(difference.largest_error_index(), 4);

  auto big = [](int64_t offset) {
    return Tensor::of_integers(DType::I64, {}, {{(int64_t{1} << 60) + offset}});
  };
  EXPECT_EQ(compare(big(1), big(0)).unequal_count(), 1);
  EXPECT_THROW(compare(big(0), big(0).reshaped({1})), Error);
}

TEST(Markup, KeepsNamesAsText) {
  EXPECT_EQ(delimited_row({"=1+1", "-2.5", "-inf", "a,\"b\"", ""}, ','),
            "'=1+1,-2.5,'-inf,\"a,\"\"b\"\"\",\n");
  EXPECT_EQ(delimited_row({"a,b", "c\td"}, '\t'), "a,b\t\"c\td\"\n");
  EXPECT_EQ(escape_markup("<a b='&'>\x01\xC3\xA9\xC3"), "&lt;a b=&#39;&amp;&#39;&gt;?\xC3\xA9?");
}

}  // namespace
}  // namespace nybble::harness
