#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/out_of_memory.h"
#include "base/tensor.h"

namespace nybble {
namespace {

void set_huge_pages([[maybe_unused]] void* first, [[maybe_unused]] int64_t size, [[maybe_unused]] bool on) {
#ifdef MADV_HUGEPAGE
  madvise(first, size, on ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(int64_t size) {
  void* memory = std::aligned_alloc(64, round_up(std::max<int64_t>(size, 1), 64));
  if (memory == nullptr) throw OutOfMemory(size);
  return {static_cast<std::byte*>(memory), std::free};
}

std::shared_ptr<std::byte> allocate_pages(int64_t size) {
  if (size < kHugePageSize / 2) {
    auto block = allocate_bytes(size);
    std::memset(block.get(), 0, size);
    return block;
  }
  const int64_t used = round_up(size, kHugePageSize);
  const int64_t mapped = used + kHugePageSize;  // Leaves room to align the start.
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw OutOfMemory(size);
  std::byte* start = static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kHugePageSize;
  set_huge_pages(start, used, true);
  return {start, [mapping, mapped](std::byte*) { munmap(mapping, mapped); }};
}

void advise_huge_pages(void* first, int64_t size) {
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(first) % kHugePageSize);
  if (const int64_t whole = (size - skipped) / kHugePageSize * kHugePageSize; first != nullptr && whole > 0)
    set_huge_pages(static_cast<std::byte*>(first) + skipped, whole, true);
}

void release_unused_pages(std::byte* first, int64_t size) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = -reinterpret_cast<uintptr_t>(first) % page;
  const int64_t released = (size - skipped) / page * page;
  if (released <= 0) return;
  set_huge_pages(first + skipped, released, false);  // Or the kernel would fill the huge page again.
  madvise(first + skipped, released, MADV_DONTNEED);
}

}  // namespace nybble
