#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backends/backend.h"
#include "device/block.h"

namespace nybble {

// One caller's queue, and the memory that a section needs only while it runs. All of the caller's sections
// share it, those within branches and loops too.
class Workspace {
 public:
  explicit Workspace(const Device* device);  // Null if everything runs on the host.

  const Device* device() const { return device_; }
  Queue& queue() const { return *queue_; }
  // Fills in the arena and the scratch memory, which last until the next call.
  void bind(bool on_device, std::span<const int64_t> arena_bytes, int64_t scratch_bytes, Bindings& bindings);
  // Between runs: frees what recent ones have not needed.
  void settle();

 private:
  const Device* device_;
  std::array<std::vector<Block>, 2> blocks_;  // On the host and on the device: scratch, then the arena.
  std::vector<Address> arena_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace nybble
