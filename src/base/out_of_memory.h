#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <new>

namespace nybble {

// A std::bad_alloc that says how much was asked for. Making it allocates nothing.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(int64_t bytes) {
    std::snprintf(message_.data(), message_.size(), "out of memory: cannot allocate %lld bytes",
                  static_cast<long long>(bytes));
  }

  const char* what() const noexcept override { return message_.data(); }

 private:
  std::array<char, 64> message_{};
};

}  // namespace nybble
