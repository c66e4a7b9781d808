#include "runtime/workspace.h"

namespace nybble {

Workspace::Workspace(const Device* device)
    : device_(device), queue_(device != nullptr ? device->make_queue() : std::make_unique<Queue>()) {}

void Workspace::bind(bool on_device, std::span<const int64_t> arena_bytes, int64_t scratch_bytes,
                     Bindings& bindings) {
  std::vector<Block>& blocks = blocks_[on_device ? 1 : 0];
  while (blocks.size() <= arena_bytes.size()) blocks.emplace_back(on_device ? device_ : nullptr);
  arena_.clear();
  for (const int64_t bytes : arena_bytes) arena_.push_back(blocks[arena_.size() + 1].take(bytes));
  bindings.arena = arena_;
  bindings.scratch = blocks[0].take(scratch_bytes);
}

void Workspace::settle() {
  arena_.clear();
  for (std::vector<Block>& blocks : blocks_) {
    for (Block& block : blocks) block.settle();
  }
  queue_->settle();
}

}  // namespace nybble
