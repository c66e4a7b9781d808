#include "base/os/linux/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/cpu_info.h"

namespace nybble {
namespace {

std::optional<int> limit_of_group(const std::string& group) {
  int64_t quota = 0;  // Stays 0 for v2's "max"; v1 writes -1.
  int64_t period = 0;
  if (std::ifstream unified(group + "/cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, 1 << 20));
}

using CoreMask = std::array<cpu_set_t, 8>;  // One set holds only 1024 cores.

int cores_in_affinity_mask() {
  CoreMask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
    return static_cast<int>(std::thread::hardware_concurrency());
  return CPU_COUNT_S(sizeof mask, mask.data());
}

}  // namespace

std::optional<int> cgroup_core_limit(const std::filesystem::path& root) {
  std::optional<int> limit;
  // Strings, since libstdc++'s path can crash if memory runs out while it appends.
  std::ifstream memberships(root.string() + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    std::istringstream fields(line);
    std::string number, controllers, path;
    std::getline(std::getline(std::getline(fields, number, ':'), controllers, ':'), path);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every ancestor's limit applies. A container may also see its own group at the mount's top.
    const std::string mount = root.string() + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (;; path.erase(path.rfind('/'))) {
      if (const auto cores = limit_of_group(mount + path)) limit = std::min(*cores, limit.value_or(*cores));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limit;
}

int usable_cores() {
  const int cores = std::max(cores_in_affinity_mask(), 1);
  return std::min(cores, cgroup_core_limit("/").value_or(cores));
}

int current_core() { return sched_getcpu(); }

void leave_core(int core, int cores_needed) {
  CoreMask allowed{};
  if (sched_getaffinity(0, sizeof allowed, allowed.data()) != 0 ||
      CPU_COUNT_S(sizeof allowed, allowed.data()) < cores_needed)
    return;
  CoreMask others = allowed;
  CPU_CLR_S(core, sizeof others, others.data());
  if (sched_setaffinity(0, sizeof others, others.data()) == 0)
    sched_setaffinity(0, sizeof allowed, allowed.data());
}

}  // namespace nybble
