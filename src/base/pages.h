#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace nybble {

constexpr int64_t kHugePageSize = int64_t{2} << 20;

// Zeroed and aligned to a cache line. A large block asks for huge pages, which spares address
// translation when it is streamed, and becomes resident only as it is touched.
std::shared_ptr<std::byte> allocate_pages(int64_t size);

// Asks for huge pages within memory that is not yet touched, which then faults in far fewer times.
void advise_huge_pages(void* first, int64_t size);

// Gives back the whole pages in a part of such a block that will not be used.
void release_unused_pages(std::byte* first, int64_t size);

}  // namespace nybble
