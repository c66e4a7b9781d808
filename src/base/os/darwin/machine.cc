// What macOS tells of the processor, its caches, the memory and the time.
#include <sys/sysctl.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "base/cache_size.h"
#include "base/memory_size.h"
#include "base/os/clock.h"
#include "base/os/processor.h"

namespace nybble {
namespace {

// 0 if there is no such setting.
int64_t system_number(const char* name) {
  int64_t value = 0;
  size_t size = sizeof value;
  return ::sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

std::optional<int64_t> last_level_cache_bytes() {
  const int64_t bytes = std::max({system_number("hw.l3cachesize"), system_number("hw.perflevel0.l2cachesize"),
                                  system_number("hw.l2cachesize")});
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

int64_t usable_memory_bytes() { return system_number("hw.memsize"); }

int usable_cores() { return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)); }

// Threads cannot be placed.
int current_core() { return -1; }
void leave_core(int, int) {}

int64_t os::coarse_ms() {
  return static_cast<int64_t>(::clock_gettime_nsec_np(CLOCK_UPTIME_RAW_APPROX) / 1'000'000);
}

bool os::request_amx_tiles() { return false; }

CpuFeatures os::arm_features() {
  return {.neon_dot = system_number("hw.optional.arm.FEAT_DotProd") != 0,
          .neon_i8mm = system_number("hw.optional.arm.FEAT_I8MM") != 0,
          .neon_half = system_number("hw.optional.arm.FEAT_FP16") != 0};
}

}  // namespace nybble
