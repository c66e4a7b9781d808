#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "backends/cpu/cpu_check.h"
#include "backends/registry.h"
#include "base/cpu_info.h"
#include "base/files.h"
#include "base/os/linux/cores.h"
#include "base/thread_pool.h"
#include "runtime/program.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<int> visits(count);
  pool.for_each(count, [&](int64_t task) { ++visits[task]; });
  return std::ranges::count(visits, 1) == count;
}

// Ends only if two threads work at once.
void meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.for_each(2, [&](int64_t) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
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

TEST(ThreadPool, WakesAfterSleepingAndAfterFork) {
  ThreadPool pool(2);
  meet(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(pool);
  EXPECT_EXIT((alarm(20), meet(pool), std::_Exit(0)), testing::ExitedWithCode(0), "");
}

TEST(CpuLimits, FollowAffinity) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(make_backend("cpu", {})->device().threads, 1);
  }).join();
}

TEST(CpuLimits, LeavingACoreKeepsTheMask) {
  const int before = usable_cores();
  leave_core(current_core(), 2);
  EXPECT_EQ(usable_cores(), before);
}

TEST(CpuLimits, FollowCgroups) {
  const fs::path root = fs::path(testing::TempDir()) / ("nybble-cgroups-" + std::to_string(getpid()));
  const auto put = [&](const char* path, const char* content) {
    make_folders((root / path).parent_path());
    write_file(root / path, content);
  };
  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_core_limit(root), std::nullopt);
  put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_core_limit(root), 3);

  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/hidden\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_core_limit(root), std::nullopt);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(cgroup_core_limit(root), 2);
  fs::remove_all(root);
}

TEST(CpuVariants, OptionBeatsEnvironmentBeatsBest) {
  const std::string best = variants_of("cpu").back();
  const std::string plainest = variants_of("cpu").front();
  setenv("NYBBLE_CPU_ISA", plainest.c_str(), 1);
  EXPECT_EQ(make_backend("cpu", {})->device().variant, plainest);
  EXPECT_EQ(make_backend("cpu", {.variant = best})->device().variant, best);
  unsetenv("NYBBLE_CPU_ISA");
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
