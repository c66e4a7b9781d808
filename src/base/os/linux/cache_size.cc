#include "base/cache_size.h"

#include <fstream>
#include <map>
#include <thread>

#include "base/text.h"

namespace nybble {

std::optional<int64_t> last_level_cache_bytes() {
  std::map<int, std::map<std::string, int64_t>> kibibytes;  // By level, then by the cores that share it.
  for (unsigned core = 0; core < std::thread::hardware_concurrency(); ++core) {
    for (int index = 0;; ++index) {
      const std::string folder = text("/sys/devices/system/cpu/cpu{}/cache/index{}/", core, index);
      int level = 0;
      int64_t size = 0;
      std::string sharers;
      if (!(std::ifstream(folder + "level") >> level)) break;
      if (std::ifstream(folder + "size") >> size && std::ifstream(folder + "shared_cpu_list") >> sharers)
        kibibytes[level][sharers] = size;
    }
  }
  if (kibibytes.empty()) return std::nullopt;
  int64_t bytes = 0;
  for (const auto& [sharers, size] : kibibytes.rbegin()->second) bytes += size << 10;
  return bytes;
}

}  // namespace nybble
