#pragma once

#include <cstdint>

namespace nybble::os {

// Good to a few milliseconds, and several times cheaper to read than steady_clock.
int64_t coarse_ms();

}  // namespace nybble::os
