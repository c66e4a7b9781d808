// Stands between nybble and the allocator of its tensors, by the linker's --wrap.
#pragma once

#include <cstddef>
#include <functional>

namespace nybble::fuzz {

// While this lives, an allocation for a tensor fails if `refuses` says so.
class TensorMemory {
 public:
  explicit TensorMemory(std::function<bool(size_t bytes)> refuses);
  TensorMemory(const TensorMemory&) = delete;
  TensorMemory& operator=(const TensorMemory&) = delete;
  ~TensorMemory();

 private:
  std::function<bool(size_t)> outer_;
};

}  // namespace nybble::fuzz
