// Eight threads on one Session. `./dev test --preset threads` runs this under ThreadSanitizer.
#include "runtime/session.h"

#include <gtest/gtest.h>

#include <barrier>
#include <thread>

#include "harness/case.h"

namespace nybble {
namespace {

constexpr int kCallers = 8;

// Between them, the runs record new shapes, compile further programs, take several phases, fall back to
// another backend and fail. The model is the same whatever the arguments.
harness::Case case_for(int rows, int mask_rows, int axis, int index) {
  return harness::build_case(
      text(
          "x = f32[n={},8,16,16]; a = Relu(Conv(x, const f32[8,8,3,3], pads=[1,1,1,1]));"
          "q = QuantizeLinear(Add(a, f32[m={},8,1,1]), 0.05, u8{{128}});"
          "b = Cast(MatMulInteger(q, const i8[16,32]), to=f32); c = ReduceMax(b, input i64[1]{{{}}});"
          "com.microsoft.MatMulNBits(Softmax(c), const u8[8,1,16], const f32[8,1], K=32, N=8, block_size=32),"
          "NonZero(ReduceMin(Relu(x), [2])), Gather(x, input i64[1]{{{}}}, axis=1)",
          rows, mask_rows, axis, index),
      0);
}

// The outputs' bytes, or the error.
std::string outcome_of(const Session& session, const Feeds& feeds) try {
  std::string bytes;
  for (const Tensor& output : session.run(feeds)) bytes.append(output.data<char>(), output.byte_size());
  return bytes;
} catch (const Error& error) {
  return error.what();
}

class SharedSession : public testing::TestWithParam<std::string> {};

TEST_P(SharedSession, GivesEachThreadTheSingleThreadedResult) {
  const std::vector<harness::Case> cases = {case_for(1, 1, 1, 0), case_for(3, 3, 1, 7), case_for(3, 1, 1, 2),
                                            case_for(3, 3, 2, 1), case_for(3, 3, 1, 8)};
  auto load = [&](int threads) {
    return Session(onnx::read_model_bytes(cases[0].model), {{.threads = threads}, GetParam()});
  };
  const Session shared = load(3);
  std::vector<std::vector<std::string>> outcomes(kCallers);
  {
    std::barrier start(kCallers);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < kCallers; ++caller) {
      callers.emplace_back([&, caller] {
        start.arrive_and_wait();
        for (size_t run = 0; run < 2 * cases.size(); ++run)
          outcomes[caller].push_back(outcome_of(shared, cases[(caller + run) % cases.size()].inputs));
      });
    }
  }
  const Session alone = load(1);
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::string expected = outcome_of(alone, cases[i].inputs);
    if (i + 1 < cases.size()) alone.run(cases[i].inputs);  // Throws if the outcome is an error.
    EXPECT_EQ(expected.find("index 8 is out of range") != std::string::npos, i + 1 == cases.size());
    for (int caller = 0; caller < kCallers; ++caller) {
      for (size_t run = 0; run < outcomes[caller].size(); ++run)
        EXPECT_TRUE((caller + run) % cases.size() != i || outcomes[caller][run] == expected) << "case " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, SharedSession, testing::Values("reference", "cpu", "vulkan"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace nybble
