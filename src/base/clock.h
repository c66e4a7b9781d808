#pragma once

#include <chrono>

namespace nybble {

// From an arbitrary start.
inline double steady_clock_us() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace nybble
