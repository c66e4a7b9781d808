#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "backends/backend.h"

namespace nybble {

// Hands out ranges within blocks of memory that do not exist yet, reusing those given back.
class ArenaPlanner {
 public:
  struct Range {
    int32_t block = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  explicit ArenaPlanner(MemoryRules rules) : rules_(rules) {}

  Range take(int64_t bytes);
  void give_back(Range range);
  const std::vector<int64_t>& block_sizes() const { return sizes_; }

 private:
  MemoryRules rules_;
  std::vector<int64_t> sizes_;
  std::vector<std::map<int64_t, int64_t>> gaps_;  // For each block, from offset to size.
};

}  // namespace nybble
