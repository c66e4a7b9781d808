// What the kernels receive, and whether what they return is believed.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/npy.h"
#include "harness/bench/expected.h"
#include "harness/compare.h"
#include "scripted_backend.h"

namespace nybble::bench {
namespace {

constexpr const char* kConv = "conv(batch=2, in=6, out=4, size=7, kernel=3, stride=2, pad=1, groups=2)";
constexpr const char* kInt4 = "int4(m=3, k=72, n=5, level=4)";

std::span<const std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.data(), static_cast<size_t>(tensor.byte_size())};
}

Schedule brief(Script& script) {
  Schedule schedule = script.schedule();
  schedule.warmup = 3;
  schedule.iterations = 10;
  return schedule;
}

CaseResult measure_briefly(Script& script, const char* line) {
  return measure(*script.benchmark(line).make(), brief(script));
}

void expect_every_run_to_receive(const Tensor& input, const std::string& body, const Feeds& given = {}) {
  SCOPED_TRACE(body);
  EXPECT_GT(harness::compare(input, input).largest_expected(), 0);
  Script script;
  std::set<const std::byte*> addresses;
  script.after_run = [&](std::span<const std::byte> received, std::span<std::byte>) {
    EXPECT_TRUE(std::ranges::equal(received, bytes_of(input)));
    addresses.insert(received.data());
  };
  ModelOptions options = script.options(4 * input.byte_size());
  options.given_inputs = [&](const Session&) { return given; };
  const CaseResult result = measure(*case_benchmark({.body = body}, options).make(), brief(script));
  EXPECT_EQ(result.verdict.problem, "");
  EXPECT_GE(addresses.size(), result.rotation.copies);
}

TEST(Inputs, ReachTheKernelForEachTypeAndLayout) {
  std::vector<std::string> bodies = {kConv, kInt4, "x = f32[1,3,4,4]; Conv(x, const f32[2,3,1,1])"};
  for (const char* type : {"f16", "bf16", "f32", "f64", "bool", "i4", "u4", "i8", "u8", "i16", "u16", "i32",
                           "u32", "i64", "u64"})
    bodies.push_back(text("x = {}[3,5]; Transpose(x)", type));
  for (const std::string& body : bodies) {
    expect_every_run_to_receive(harness::build_case(body, 0).inputs.at("x"), body);
    const Feeds given = harness::build_case(body, 1).inputs;
    expect_every_run_to_receive(given.at("x"), body, given);
  }
}

TEST(Inputs, AFileInFortranOrderAndBigEndianReachesTheKernelAsItsValues) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  std::string file("\x93NUMPY\1\0", 8);
  file += {static_cast<char>(header.size()), 0};
  file += header + std::string{0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0};
  expect_every_run_to_receive(Tensor::of_integers(DType::I16, {2, 3}, {{1, 2, 3, 4, 5, 256}}),
                              "x = i16[2,3]; Transpose(x)", {{"x", parse_npy(file)}});
}

TEST(Inputs, WeightsReachTheBackend) {
  for (const char* body : {kInt4, "conv(in=8, out=4, size=2)", "w = const f32[4,3]; MatMul(f32[2,4], w)"}) {
    Script script;
    script.benchmark(body).make();
    const onnx::Model model = onnx::read_model_bytes(harness::build_case(body, 0).model);
    const Tensor weights =
        load_tensor(*std::ranges::find(model.graph.initializers, "w", &onnx::TensorProto::name));
    auto is_them = [&](const Tensor& tensor) {
      return std::ranges::equal(bytes_of(tensor), bytes_of(weights));
    };
    EXPECT_TRUE(std::ranges::any_of(script.constants, is_them)) << body;
  }
}

TEST(Rotation, ACaseRotatesItsWeightsAndAModelOnlyItsInputs) {
  const char* body = "MatMul(f32[2,4], const f32[4,6])";  // 32 bytes of input and 96 of weights.
  const onnx::Model model = onnx::read_model_bytes(harness::build_case(body, 0).model);
  auto describe = [&](bool as_model, int64_t rotation_bytes) {
    Script script;
    const ModelOptions options = script.options(rotation_bytes);
    const Benchmark benchmark =
        as_model ? model_benchmark("", model, options) : case_benchmark({.body = body}, options);
    const Rotation rotation = benchmark.make()->rotation();
    return text("{}: {} of {}", rotation.state, script.compilations, rotation.copies);
  };
  EXPECT_EQ(describe(false, 640), "cold: 5 of 5");
  EXPECT_EQ(describe(true, 640), "cold inputs: 1 of 20");
  EXPECT_EQ(describe(false, 0), "warm: 1 of 1");
  EXPECT_EQ(describe(true, 1 << 20), "partly cold: 1 of 256");
}

TEST(Verification, AWrongResultHasNoTime) {
  for (const char* body : {kConv, kInt4, "Softmax(f32[3,7])", "Abs(i32[9])"}) {
    Script script;
    EXPECT_EQ(measure_briefly(script, body).verdict.problem, "");
    script.after_run = [](auto, std::span<std::byte> output) { output.back() ^= std::byte{4}; };
    const CaseResult result = measure_briefly(script, body);
    EXPECT_NE(result.verdict.problem.find("is wrong"), std::string::npos) << body;
    EXPECT_EQ(result.iterations, 0);
    EXPECT_TRUE(result.kernels.empty());
  }
}

TEST(Verification, RoundingEveryOutputTheWrongWayIsWrong) {
  Script script;
  script.after_run = [](auto, std::span<std::byte> output) {
    for (std::byte& value : output) value &= std::byte{0xFE};
  };
  EXPECT_FALSE(measure_briefly(script, kConv).verified());
}

TEST(Verification, AKernelThatStopsWorkingDuringTheTimingIsCaught) {
  Script script;
  script.after_run = [&](auto, auto) { script.writes_outputs = script.runs < 8; };
  const CaseResult result = measure_briefly(script, kConv);
  EXPECT_FALSE(result.verified());
  EXPECT_TRUE(result.kernels.empty());
}

TEST(Verification, LargeCasesAreSampledToTheirLastElement) {
  const char* body = "conv(in=1, out=4, size=250)";
  const harness::Case built = harness::build_case(body, 0);
  const Expected expected =
      *expected_samples(*harness::parse_short_form(body), onnx::read_model_bytes(built.model), built.inputs);
  EXPECT_LT(expected.positions.size(), 250'000);
  EXPECT_EQ(expected.positions.back(), 249'999);
  EXPECT_EQ(std::ranges::adjacent_find(expected.positions, std::greater_equal()), expected.positions.end());
}

TEST(Verification, RowsStandForTheWholeOnlyWhereTheyAreIndependent) {
  auto rows_agree = [](const char* body) -> std::optional<bool> {
    const harness::Case built = harness::build_case(body, 0);
    const onnx::Model model = onnx::read_model_bytes(built.model);
    const Tensor whole = expected_in_full(model, built.inputs).at(0).values;
    const auto rows = expected_rows(model, built.inputs, {&whole, 1}, 0.25);
    if (!rows) return std::nullopt;
    const auto& [values, positions] = rows->at(0);
    EXPECT_EQ(values.size(), whole.size() / 4);
    return values.real(values.size() - 1) == whole.real(positions.back());
  };
  EXPECT_EQ(rows_agree("Add(f32[16,3], f32[16,3])"), true);
  EXPECT_EQ(rows_agree("MatMul(f32[16,16], f32[16,16])"), true);
  EXPECT_EQ(rows_agree("Softmax(f32[16,3], axis=0)"), false);
  EXPECT_EQ(rows_agree("Add(f32[16,3], const f32[16,3])"), std::nullopt);
}

}  // namespace
}  // namespace nybble::bench
