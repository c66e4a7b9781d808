#include "base/fork.h"

#include <pthread.h>

#include <atomic>

namespace nybble {

int fork_generation() {
  static std::atomic<int> generation = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace nybble
