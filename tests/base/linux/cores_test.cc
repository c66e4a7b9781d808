#include "base/os/linux/cores.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "backends/registry.h"
#include "base/cpu_info.h"
#include "base/files.h"
#include "base/thread_pool.h"
#include "support/system.h"

namespace nybble {
namespace {

// Ends only if two threads work at once.
void meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  pool.for_each(2, [&](int64_t) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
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
  const TemporaryFolder root;
  const auto put = [&](const char* path, const char* content) {
    make_folders((root / path).parent_path());
    write_file(root / path, content);
  };
  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), std::nullopt);
  put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), 3);

  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/hidden\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), std::nullopt);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), 2);
}

}  // namespace
}  // namespace nybble
