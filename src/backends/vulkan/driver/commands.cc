#include "backends/vulkan/driver/commands.h"

#include <algorithm>

namespace nybble::vulkan {
namespace {

struct Access {
  const Range* range;
  bool writes;

  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && range->overlaps(*other.range);
  }
};

std::vector<Access> accesses_of(const Command& command) {
  std::vector<Access> accesses;
  auto add = [&](const Range& range, bool writes) {
    if (range.size > 0) accesses.push_back({&range, writes});
  };
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    for (size_t i = 0; i < dispatch->buffers.size(); ++i)
      add(dispatch->buffers[i], (dispatch->written >> i & 1) != 0);
  } else if (const auto* transfer = std::get_if<BufferCopy>(&command)) {
    add(transfer->source, false);
    add(transfer->destination, true);
  } else {
    add(std::get<TextureFill>(command).source, false);
  }
  return accesses;
}

}  // namespace

std::vector<bool> find_barriers(std::span<const Command> commands) {
  std::vector<bool> barriers;
  std::vector<Access> pending;
  for (const Command& command : commands) {
    const std::vector<Access> accesses = accesses_of(command);
    barriers.push_back(std::ranges::find_first_of(pending, accesses, &Access::conflicts_with) !=
                       pending.end());
    if (barriers.back()) pending.clear();
    pending.insert(pending.end(), accesses.begin(), accesses.end());
  }
  return barriers;
}

}  // namespace nybble::vulkan
