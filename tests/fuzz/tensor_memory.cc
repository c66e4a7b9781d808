#include "fuzz/tensor_memory.h"

#include <utility>

namespace nybble::fuzz {
namespace {

std::function<bool(size_t)> current;

}  // namespace

TensorMemory::TensorMemory(std::function<bool(size_t)> refuses)
    : outer_(std::exchange(current, std::move(refuses))) {}

TensorMemory::~TensorMemory() { current = std::move(outer_); }

extern "C" void* __real_aligned_alloc(size_t alignment, size_t bytes);
extern "C" void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  return current && current(bytes) ? nullptr : __real_aligned_alloc(alignment, bytes);
}

}  // namespace nybble::fuzz
