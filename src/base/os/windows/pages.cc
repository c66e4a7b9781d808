#include "base/pages.h"

#include <malloc.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/os/windows/handle.h"
#include "base/out_of_memory.h"
#include "base/tensor.h"

namespace nybble {

std::shared_ptr<std::byte> allocate_bytes(int64_t size) {
  void* memory = ::_aligned_malloc(round_up(std::max<int64_t>(size, 1), 64), 64);
  if (memory == nullptr) throw OutOfMemory(size);
  return {static_cast<std::byte*>(memory), ::_aligned_free};
}

// Large pages need a privilege that users do not have.
std::shared_ptr<std::byte> allocate_pages(int64_t size) {
  if (size < kHugePageSize / 2) {
    auto block = allocate_bytes(size);
    std::memset(block.get(), 0, size);
    return block;
  }
  void* start = ::VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (start == nullptr) throw OutOfMemory(size);
  return {static_cast<std::byte*>(start), [](std::byte* block) { ::VirtualFree(block, 0, MEM_RELEASE); }};
}

void advise_huge_pages(void*, int64_t) {}

// Without large pages, what was never touched was never resident.
void release_unused_pages(std::byte*, int64_t) {}

}  // namespace nybble
