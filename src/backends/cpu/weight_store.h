#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "device/weight_files.h"

namespace nybble::cpu {

// The memory of a partition's constants, which lasts as long as the partition.
class WeightStore {
 public:
  // Gives zeroed memory, aligned to a cache line.
  using Allocate = std::function<std::byte*(int64_t bytes)>;

  WeightStore(int64_t model_bytes, ThreadPool& pool) : files_(WeightFiles::open(model_bytes, pool)) {}

  // For this partition alone. It is zeroed, and laid out in the order of use.
  template <class T = std::byte>
  T* allocate(int64_t count) {
    return reinterpret_cast<T*>(allocate_aligned(checked_multiply(count, sizeof(T))));
  }
  // What `pack` writes to the one block that it allocates, unless this process or another has done so before.
  const std::byte* shared(const Key& key, const std::function<void(const Allocate&)>& pack);
  // Once all is packed.
  void finish();

 private:
  std::byte* allocate_aligned(int64_t bytes);
  void trim();

  std::optional<WeightFiles> files_;
  std::vector<std::shared_ptr<const std::byte>> shared_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::byte* next_ = nullptr;
  int64_t left_ = 0;
  int64_t total_ = 0;
};

}  // namespace nybble::cpu
