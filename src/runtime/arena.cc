#include "runtime/arena.h"

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"

namespace nybble {

ArenaPlanner::Range ArenaPlanner::take(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), rules_.alignment);
  std::optional<Range> tightest;
  for (int32_t block = 0; block < std::ssize(gaps_); ++block) {
    for (auto [offset, room] : gaps_[block]) {
      if (room >= size && (!tightest || room < tightest->size)) tightest = Range{block, offset, room};
    }
  }
  if (tightest) {
    auto& gaps = gaps_[tightest->block];
    gaps.erase(tightest->offset);
    if (tightest->size > size) gaps[tightest->offset + size] = tightest->size - size;
    return {tightest->block, tightest->offset, size};
  }
  for (int32_t block = 0; block < std::ssize(gaps_); ++block) {
    auto& gaps = gaps_[block];
    const bool ends_in_gap = !gaps.empty() && gaps.rbegin()->first + gaps.rbegin()->second == sizes_[block];
    const int64_t offset = ends_in_gap ? gaps.rbegin()->first : sizes_[block];
    if (size > rules_.largest_block - offset) continue;
    gaps.erase(offset);
    sizes_[block] = offset + size;
    return {block, offset, size};
  }
  sizes_.push_back(size);
  gaps_.emplace_back();
  return {static_cast<int32_t>(sizes_.size()) - 1, 0, size};
}

void ArenaPlanner::give_back(Range range) {
  auto& gaps = gaps_[range.block];
  if (const auto after = gaps.extract(range.offset + range.size)) range.size += after.mapped();
  const auto next = gaps.lower_bound(range.offset);
  if (next != gaps.begin() && std::prev(next)->first + std::prev(next)->second == range.offset) {
    std::prev(next)->second += range.size;
  } else {
    gaps[range.offset] = range.size;
  }
}

}  // namespace nybble
