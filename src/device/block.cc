#include "device/block.h"

#include <algorithm>
#include <utility>

#include "base/pages.h"

namespace nybble {
namespace {

constexpr int64_t kWorthFreeing = 8 << 20;
constexpr int64_t kSurelyAllocatable = 1 << 30;  // At once, on every device.
constexpr int kMostPatience = 256;

}  // namespace

Block::Block(const Device* device) {
  if (device != nullptr) allocate_ = [device](int64_t bytes) { return device->allocate(bytes); };
}

const Address& Block::take(int64_t bytes) {
  needed_ = std::max(needed_, bytes);
  if (bytes <= size_) return address_;
  if (freed_size_ > 0 && bytes > freed_size_ / 2) {
    patience_ = std::min(4 * patience_, kMostPatience);
    freed_size_ = 0;
  }
  // With room to spare, so that a length that grows step by step does not move it each time.
  const int64_t size = std::max(bytes, std::min(size_ + size_ / 4, kSurelyAllocatable));
  address_ = {};
  pages_.reset();
  size_ = -1;
  if (allocate_) {
    address_.buffer = allocate_(size);
  } else {
    pages_ = allocate_pages(size);
    address_.host = pages_.get();
  }
  size_ = size;
  return address_;
}

void Block::settle() {
  const bool is_small = std::exchange(needed_, 0) < size_ / 4 && size_ >= kWorthFreeing;
  small_runs_ = is_small ? small_runs_ + 1 : 0;
  if (small_runs_ < patience_) return;
  freed_size_ = std::exchange(size_, -1);
  address_ = {};
  pages_.reset();
}

}  // namespace nybble
