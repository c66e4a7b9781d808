#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "device/device.h"

namespace nybble {

// Memory that run after run reuses. It grows at once, and is freed when runs have come to need far less.
class Block {
 public:
  using Allocate = std::function<std::shared_ptr<Buffer>(int64_t bytes)>;

  explicit Block(const Device* device = nullptr);  // Null for host memory.
  explicit Block(Allocate allocate) : allocate_(std::move(allocate)) {}

  // Growing loses the contents.
  const Address& take(int64_t bytes);
  // Between runs.
  void settle();

 private:
  Allocate allocate_;
  std::shared_ptr<std::byte> pages_;
  Address address_;
  int64_t size_ = -1;
  int64_t needed_ = 0;  // By this run.
  int small_runs_ = 0;
  int patience_ = 1;        // The small runs after which it is freed.
  int64_t freed_size_ = 0;  // Needing as much again shows that large and small runs take turns.
};

}  // namespace nybble
