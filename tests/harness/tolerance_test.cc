#include "harness/tolerance.h"

#include <gtest/gtest.h>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/evaluate.h"
#include "harness/case.h"
#include "onnx/importer.h"
#include "passes/passes.h"

namespace nybble::harness {
namespace {

// Whether the tester and the benchmark take the reference's result, once `spoil` has had each of its values.
std::pair<bool, bool> verdicts(const std::string& body, const Roundoffs& roundoffs,
                               const std::function<double(int64_t, double)>& spoil) {
  const Case built = build_case(body, 0);
  Graph graph = onnx::import_model(onnx::read_model_bytes(built.model), evaluate_node, {});
  const TensorsByNode constants;
  const std::vector inputs = {built.inputs.begin()->second};
  HostValues values(graph, constants, inputs);
  const NodeId result = graph.outputs()[0].node;
  const Tensor expected = values.tensor(result);
  Tensor actual = expected.clone();
  for (int64_t i = 0; i < actual.size(); ++i) actual.set_real(i, spoil(i, expected.real(i)));
  const Tolerance testers = tolerance_for(graph, graph.ancestors({&result, 1}), roundoffs, values, expected);
  optimize(graph);
  const Tolerance benchmarks = tolerance_for(graph, graph.outputs()[0].node, roundoffs);
  return {complaint_about(actual, expected, testers).empty(),
          complaint_about(actual, expected, benchmarks).empty()};
}

constexpr std::pair kTaken(true, true);
constexpr std::pair kRefused(false, false);

TEST(Roundoffs, OfProductsUnderCudaAreThoseOfTheCpuThatRunsThem) {
  const DeviceInfo cuda{.backend = "cuda", .fast_operands = DType::F32};
  EXPECT_EQ(roundoffs_for(Precision::Fast, cuda).operands,
            roundoffs_for(Precision::Fast, list_cpu_devices()[0]).operands);
}

TEST(Tolerances, FollowTheRoundoffsOfStorageAndOperands) {
  const std::string product = "MatMul(f32[32,64], const f32[64,32])";
  auto off_by = [](double share) { return [=](int64_t, double value) { return value * (1 + share); }; };
  const double half = unit_roundoff(DType::F16);
  EXPECT_EQ(verdicts(product, {}, off_by(1e-6)), kTaken);
  EXPECT_EQ(verdicts(product, {}, off_by(half)), kRefused);
  for (const Roundoffs& narrow :
       {Roundoffs{.storage = half}, {.operands = half}, roundoffs_for(Precision::Fast, {})}) {
    EXPECT_EQ(verdicts(product, narrow, off_by(half)), kTaken);
    EXPECT_EQ(verdicts(product, narrow, off_by(8 * half)), kRefused);
  }
  EXPECT_EQ(verdicts(product, {.storage = unit_roundoff(DType::BF16)}, off_by(8 * half)), kTaken);
}

TEST(Tolerances, AllowAMeanOnlyTheTiesThatItsScalesGive) {
  auto pool = [](int side, double output_scale, bool ends_in_floats) {
    const std::string levels = text(
        "x = DequantizeLinear(u8[1,16,24,24]~120..136, 0.05, u8{{128}}); "
        "p = AveragePool(x, kernel_shape=[{0},{0}], strides=[{0},{0}]); "
        "q = QuantizeLinear(p, {1}, u8{{128}})",
        side, output_scale);
    return ends_in_floats ? levels + text("; DequantizeLinear(q, {}, u8{{128}})", output_scale) : levels;
  };
  for (const bool floats : {false, true}) {
    auto steps_at_every = [&](int64_t period, int steps = 1) {
      return [=](int64_t i, double value) {
        return value + (i % period == 0 ? steps * (floats ? 0.05 : 1) : 0);
      };
    };
    EXPECT_EQ(verdicts(pool(2, 0.05, floats), {}, steps_at_every(8)), kTaken);
    EXPECT_EQ(verdicts(pool(2, 0.05, floats), {}, steps_at_every(3)), kRefused);
    EXPECT_EQ(verdicts(pool(2, 0.05, floats), {}, steps_at_every(1000, 2)), kRefused);
    EXPECT_EQ(verdicts(pool(2, 0.0503, floats), {}, steps_at_every(16)), kRefused);
    EXPECT_EQ(verdicts(pool(3, 0.05, floats), {}, steps_at_every(16)), kRefused);
  }
}

}  // namespace
}  // namespace nybble::harness
