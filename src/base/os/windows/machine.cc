// What Windows tells of the processor, its caches, the memory and the time.
#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "base/cache_size.h"
#include "base/memory_size.h"
#include "base/os/clock.h"
#include "base/os/processor.h"
#include "base/os/windows/handle.h"

namespace nybble {

std::optional<int64_t> last_level_cache_bytes() {
  DWORD size = 0;
  ::GetLogicalProcessorInformationEx(RelationCache, nullptr, &size);
  std::vector<std::byte> records(size);
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  if (!::GetLogicalProcessorInformationEx(RelationCache, reinterpret_cast<Record*>(records.data()), &size))
    return {};
  std::map<int, int64_t> by_level;
  for (DWORD at = 0; at < size;) {
    const auto& record = *reinterpret_cast<const Record*>(&records[at]);
    by_level[record.Cache.Level] += record.Cache.CacheSize;
    at += record.Size;
  }
  return by_level.empty() ? std::nullopt : std::optional(by_level.rbegin()->second);
}

int64_t usable_memory_bytes() {
  MEMORYSTATUSEX status{sizeof status};
  ::GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullTotalPhys);
}

// The mask is of one group of up to 64 cores, and is empty for a process that spans several.
int usable_cores() {
  DWORD_PTR allowed = 0, present = 0;
  ::GetProcessAffinityMask(::GetCurrentProcess(), &allowed, &present);
  return allowed != 0 ? std::popcount(allowed)
                      : static_cast<int>(::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

// Windows gives each thread of a process a core of its own to start on.
int current_core() { return -1; }
void leave_core(int, int) {}

int64_t os::coarse_ms() { return static_cast<int64_t>(::GetTickCount64()); }

// A thread gets the tiles when it first uses them.
bool os::request_amx_tiles() { return true; }

}  // namespace nybble
