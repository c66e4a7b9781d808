#include "runtime/arena.h"

#include "support/backend_check.h"

namespace nybble {
namespace {

TEST(Arena, LiveRangesNeverOverlapAndStayInsideTheirBlocks) {
  Random random(2);
  ArenaPlanner arena({.alignment = 64, .largest_block = 4096});
  std::vector<ArenaPlanner::Range> live;
  for (int step = 0; step < 5000; ++step) {
    if (random_between(random, 0, 20) < std::ssize(live)) {
      const auto victim = live.begin() + random_between(random, 0, std::ssize(live) - 1);
      arena.give_back(*victim);
      live.erase(victim);
      continue;
    }
    const int64_t bytes = random_between(random, 1, 1500);
    const ArenaPlanner::Range range = arena.take(bytes);
    ASSERT_GE(range.size, bytes);
    ASSERT_EQ(range.offset % 64, 0);
    ASSERT_LE(range.offset + range.size, arena.block_sizes()[range.block]);
    ASSERT_LE(arena.block_sizes()[range.block], 4096);
    for (const auto& other : live) {
      ASSERT_TRUE(other.block != range.block || other.offset + other.size <= range.offset ||
                  range.offset + range.size <= other.offset);
    }
    live.push_back(range);
  }
}

TEST(Arena, AChainNeedsRoomForTwoTensors) {
  ArenaPlanner arena({});
  ArenaPlanner::Range previous = arena.take(640);
  for (int step = 0; step < 100; ++step) arena.give_back(std::exchange(previous, arena.take(640)));
  EXPECT_EQ(arena.block_sizes(), Shape{1280});
}

}  // namespace
}  // namespace nybble
