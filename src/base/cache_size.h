#pragma once

#include <cstdint>
#include <optional>

namespace nybble {

// All of the processors' last-level caches together, if the system tells.
std::optional<int64_t> last_level_cache_bytes();

}  // namespace nybble
