// Loops that only show how fast the processor can go.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nybble::cpu {

struct PeakKernels {
  // Multiply-adds that stay in registers. Returns how many it did.
  int64_t (*multiply)(int64_t rounds);
  // Reads `bytes` as `streams` equal runs at once, each a multiple of 256 bytes. Null among the integer
  // kernels.
  void (*read)(const std::byte* data, int64_t bytes, int64_t streams);
};

}  // namespace nybble::cpu
