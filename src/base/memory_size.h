#pragma once

#include <cstdint>

namespace nybble {

// The machine's memory, or the container's limit if that is lower.
int64_t usable_memory_bytes();

}  // namespace nybble
