#include "backends/vulkan/driver/commands.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

struct Access {
  const Buffer* buffer;
  int64_t begin, end;
  bool writes;

  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && buffer == other.buffer && begin < other.end && other.begin < end;
  }
};

std::vector<Access> accesses_of(const Command& command) {
  std::vector<Access> accesses;
  auto add = [&](const Range& range, bool writes) {
    if (range.size > 0)
      accesses.push_back({range.buffer.get(), range.offset, range.offset + bound_size(range), writes});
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

int64_t bound_size(const Range& range) { return round_up(range.size, 4 * sizeof(int64_t)); }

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
