#include <algorithm>
#include <thread>

#include "backends/cpu/cpu_check.h"
#include "backends/registry.h"
#include "base/thread_pool.h"
#include "runtime/program.h"
#include "support/system.h"

namespace nybble {
namespace {

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<int> visits(count);
  pool.for_each(count, [&](int64_t task) { ++visits[task]; });
  return std::ranges::count(visits, 1) == count;
}

TEST(ThreadPool, ServesSeveralCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int i = 0; i < 2000; ++i) ASSERT_TRUE(runs_each_task_once(pool, i % 40));
    });
  }
}

TEST(CpuVariants, OptionBeatsEnvironmentBeatsBest) {
  const std::string best = variants_of("cpu").back();
  const std::string plainest = variants_of("cpu").front();
  {
    const Variable forced("NYBBLE_CPU_ISA", plainest);
    EXPECT_EQ(make_backend("cpu", {})->device().variant, plainest);
    EXPECT_EQ(make_backend("cpu", {.variant = best})->device().variant, best);
  }
  EXPECT_EQ(make_backend("cpu", {})->device().variant, best);
  EXPECT_THROW(make_backend("cpu", {.variant = "mmx"}), Error);
}

TEST(CpuRuns, ConcurrentOnesAgreeBitForBit) {
  Random random(1);
  Graph graph = make_graph();
  const std::vector inputs = {random_tensor(random, DType::F32, {1, 30, 30, 32})};
  const NodeId weights = add_constant(graph, random_tensor(random, DType::F32, {40, 3, 3, 32}));
  const NodeId x = add_input(graph, "x", DType::F32, inputs[0].shape());
  graph.add_output("y",
                   graph.add(Softmax{}, {add_gemm(graph, Conv{{WindowAxis{3}, WindowAxis{3}}}, x, weights)}));
  const Program program(graph, make_backend("cpu", {.threads = 3}), {});
  const Tensor expected = program.run(inputs)[0];
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int i = 0; i < 30; ++i)
        ASSERT_EQ(std::memcmp(program.run(inputs)[0].data(), expected.data(), expected.byte_size()), 0);
    });
  }
}

}  // namespace
}  // namespace nybble
