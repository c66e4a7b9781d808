// Limits, replay, barriers, timing and threads.
#include <algorithm>
#include <future>

#include "backends/vulkan/driver/commands.h"
#include "backends/vulkan/support.h"
#include "base/cancel.h"

namespace nybble::vulkan {
namespace {

// Branches that run side by side and reuse each other's memory, at any number of rows.
Graph branching_graph() {
  Case test;
  Graph& graph = test.graph;
  NodeId x = add_input(graph, "x", F32, {-1, 32});
  for (int layer = 0; layer < 4; ++layer) {
    const NodeId left = add_gemm(graph, MatMul{}, x, test.constant(F32, {32, 32}));
    const NodeId right = add_gemm(graph, MatMul{true}, x, apply(graph, Opcode::Tanh, {x}));
    const NodeId mixed = add_gemm(graph, MatMul{}, graph.add(Softmax{}, {right}), x);
    x = graph.add(Norm{}, {apply(graph, Opcode::Add, {left, mixed}), kAbsent, kAbsent});
  }
  test.output(x);
  return graph;
}

Tensor rows(int64_t count) {
  Random random(count);
  return random_tensor(random, F32, {count, 32});
}

TEST(Replay, ChangingLengths) {
  EXPECT_TRUE(matches_reference(branching_graph(), {{rows(7)}, {rows(256)}, {rows(7)}, {rows(0)}, {rows(40)}},
                                backend_for("baseline"), {.relative = 1e-4}));
}

TEST(Replay, AHundredRunsOnFourThreadsAreIdentical) {
  const Program program(branching_graph(), backend_for("baseline"), strict());
  const std::vector<Tensor> inputs = {rows(40)};
  const Tensor first = program.run(inputs)[0];
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (int run = 0; run < 25; ++run)
        EXPECT_TRUE(is_close(program.run(inputs)[0], first, {.relative = 0}));
    }));
  }
  for (auto& thread : threads) thread.get();
}

// Runs until it has been asked `questions` times whether to stop. Returns how often it was asked.
int run_cancelling_at(int questions, const Program& program, const std::vector<Tensor>& inputs) {
  std::pair<int, int> counts = {0, questions};
  const CancelScope scope(
      [](void* self) {
        auto& [asked, most] = *static_cast<std::pair<int, int>*>(self);
        return ++asked == most;
      },
      &counts, 0);
  program.run(inputs);
  return counts.first;
}

TEST(Submissions, AreShortOnASlowDeviceAndCanBeCancelled) {
  const auto slow = backend_with("baseline", [](Capabilities& used) { used.profile.sure_flops = 1e6; });
  EXPECT_TRUE(matches_reference(branching_graph(), {{rows(256)}, {rows(7)}}, slow, {.relative = 1e-4}));

  Case test;
  test.output(add_gemm(test.graph, MatMul{}, test.input(F32, {20'000, 100}), test.constant(F32, {100, 100})));
  const Program program(test.graph, slow, strict());
  const Tensor first = program.run(test.inputs)[0];
  EXPECT_TRUE(is_close(first, test.run(backend_for("baseline"))[0], {.relative = 0}));
  EXPECT_GT(run_cancelling_at(0, program, test.inputs), 10);  // The one product is many submissions.
  EXPECT_THROW(run_cancelling_at(5, program, test.inputs), Cancelled);
  EXPECT_TRUE(is_close(program.run(test.inputs)[0], first, {.relative = 0}));
}

TEST(UnifiedMemory, NeedsNoTransfers) {
  const auto unified = backend_with("baseline", [](Capabilities& used) { used.unified_memory = true; });
  EXPECT_TRUE(matches_reference(branching_graph(), {{rows(7)}, {rows(0)}, {rows(40)}, {rows(7)}}, unified,
                                {.relative = 1e-4}));
  std::vector<ProfiledLaunch> profile;
  Program(branching_graph(), unified, strict()).run({{rows(7)}}, {.profile = &profile});
  ASSERT_FALSE(profile.empty());
  for (const ProfiledLaunch& entry : profile) EXPECT_NE(entry.launch.work.role, Role::Transfer);
}

TEST(Barriers, FollowHazardsOnly) {
  auto step = [](int64_t written, int64_t read) {
    return Dispatch{
        .buffers = {{nullptr, written * kAlignment, kAlignment}, {nullptr, read * kAlignment, kAlignment}}};
  };
  const std::vector<Command> commands = {step(1, 0), step(2, 0), step(3, 1),
                                         step(4, 2), step(1, 0), step(1, 0)};
  EXPECT_EQ(find_barriers(commands), (std::vector{false, false, true, false, true, true}));
}

TEST(Profile, LaunchesFollowEachOtherAndCarryTheWork) {
  Case test;
  test.output(add_gemm(test.graph, MatMul{}, test.input(F32, {40, 32}), test.input(F32, {32, 32})));
  std::vector<ProfiledLaunch> profile;
  Program(test.graph, backend_for("baseline"), strict()).run(test.inputs, {.profile = &profile});

  std::vector<Role> roles;
  double end_us = profile.at(0).time.start_us;
  for (const ProfiledLaunch& entry : profile) {
    roles.push_back(entry.launch.work.role);
    EXPECT_NEAR(entry.time.start_us, end_us, 1e-3);
    end_us += entry.time.duration_us;
  }
  ASSERT_EQ(roles, (std::vector{Role::Transfer, Role::Layout, Role::Compute, Role::Transfer}));
  EXPECT_EQ(profile[0].launch.work.bytes, (40 + 32) * 32 * 4);
  EXPECT_EQ(profile[2].launch.work.flops, 2 * 40 * 32 * 32);
  EXPECT_GT(profile[2].time.duration_us, 0);
}

// More workgroups than one axis holds, and more bytes than the smallest buffer range.
TEST(Limits, ThirtyFourMillionElements) {
  constexpr int64_t kCount = 34'000'003;
  Case test;
  Tensor x(U8, {kCount});
  uint8_t* bytes = x.mutable_data<uint8_t>();
  for (int64_t i = 0; i < kCount; ++i) bytes[i] = i % 251;
  const NodeId input = test.input(x);
  test.output(cast(test.graph, input, F32));
  test.output(apply(test.graph, Opcode::Not, {input}));
  for (const double sure_flops : {1e12, 1e8}) {  // In one submission, and in several.
    const std::vector<Tensor> outputs =
        test.run(backend_with("baseline", [&](Capabilities& used) { used.profile.sure_flops = sure_flops; }));
    const float* reals = outputs[0].data<float>();
    const uint8_t* inverted = outputs[1].data<uint8_t>();
    int64_t wrong = 0;
    for (int64_t i = 0; i < kCount; ++i) wrong += reals[i] != bytes[i] || inverted[i] != 255 - bytes[i];
    EXPECT_EQ(wrong, 0);
  }
}

TEST(Limits, LargeTensorsAreSplitOrDeclined) {
  const auto backend =
      backend_with("baseline", [](Capabilities& capabilities) { capabilities.largest_range = 4096; });
  Case test;
  const NodeId x = test.input(F32, {7, 33, 21});
  test.output(apply(test.graph, Opcode::Add, {x, test.input(F32, {33, 1})}));
  test.output(slice(test.graph, x, 2, 20, 10, -2));
  EXPECT_TRUE(test.matches({backend}));

  const std::string reason =
      "a tensor of 19404 bytes is over the Vulkan device's limit of 4096 for one buffer";
  EXPECT_EQ(backend->refusal(test.graph, test.graph.add(Softmax{}, {x})), reason);
  Graph open = make_graph();
  open.add_output("y", open.add(Softmax{}, {add_input(open, "x", F32, {-1, 33, 21})}));
  EXPECT_TRUE(fails_with(ErrorKind::Unsupported, reason,
                         [&] { Program(open, backend, strict()).run({{test.inputs[0]}}); }));
}

}  // namespace
}  // namespace nybble::vulkan
