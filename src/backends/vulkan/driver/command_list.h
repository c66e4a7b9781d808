#pragma once

#include <list>

#include "backends/vulkan/driver/commands.h"
#include "backends/vulkan/driver/queue.h"

namespace nybble::vulkan {

// Commands with their pipelines compiled, to be run any number of times by one thread at a time. They are
// recorded once for each set of buffers that their slots are bound to, and the latest few are kept.
class CommandList {
 public:
  CommandList(const Device& device, std::vector<Command> commands);

  // `times` is empty, or gets an entry for each command when the batch is done; then no two overlap.
  void enqueue(Queue& queue, std::span<const Range> slots, std::span<LaunchTime> times);
  // For commands without slots. Returns when they are done.
  void run(std::span<LaunchTime> times = {});

 private:
  struct Contents;
  class Bound;

  std::shared_ptr<const Contents> contents_;
  std::list<std::shared_ptr<Bound>> recent_;  // Most recently used first.
  std::vector<int64_t> key_;
};

// Copies host memory to a new texture, whose rows have `width` texels.
std::shared_ptr<Texture> upload_texture(const Device& device, const void* data, int64_t bytes, int64_t width);

}  // namespace nybble::vulkan
