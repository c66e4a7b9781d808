#include "base/cpu_info.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <thread>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace nybble {
namespace {

namespace fs = std::filesystem;

#ifdef __x86_64__

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Leaf cpuid(unsigned number, unsigned part = 0) {
  Leaf leaf;
  __get_cpuid_count(number, part, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

bool request_tile_registers() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

CpuFeatures detect_features() {
  constexpr unsigned kYmmState = 0x6;
  constexpr unsigned kZmmState = 0xE0;
  constexpr unsigned kTileState = 0x60000;
  constexpr unsigned kAmxTileAndInt8 = 3U << 24;
  CpuFeatures features;
  if (!has_all(cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return features;
  unsigned saved = 0;
  asm("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Leaf extended = cpuid(7);
  features.avx2 = has_all(saved, kYmmState) && has_all(extended.ebx, bit_AVX2 | bit_BMI | bit_BMI2);
  features.avx_vnni = features.avx2 && extended.eax >= 1 && has_all(cpuid(7, 1).eax, bit_AVXVNNI);
  features.avx512 =
      features.avx2 && has_all(saved, kZmmState) &&
      has_all(extended.ebx, bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW);
  features.avx512_vnni = features.avx512 && has_all(extended.ecx, bit_AVX512VNNI);
  features.amx = features.avx512_vnni && has_all(saved, kTileState) &&
                 has_all(extended.edx, kAmxTileAndInt8) && request_tile_registers();
  return features;
}

#else

CpuFeatures detect_features() {
  CpuFeatures features;
#ifdef __aarch64__
  features.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
  return features;
}

#endif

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

const CpuFeatures& cpu_features() {
  static const CpuFeatures features = detect_features();
  return features;
}

std::string cpu_name() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::optional<int> cgroup_core_limit(const fs::path& root) {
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
