// Random data that is the same on every machine, which the standard distributions do not promise.
#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace nybble::harness {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }
  uint64_t below(uint64_t limit) { return static_cast<uint64_t>(__uint128_t{next()} * limit >> 64); }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  uint64_t state_;
};

// The seed of one of many independent streams.
uint64_t derive_seed(uint64_t seed, uint64_t stream);

struct Range {
  double low = 0;
  double high = 0;  // Included.
};

// Floats: -1 to 1. Integers of up to 8 bits: all their values. Wider ones: at most 100 in size.
Range default_range(DType dtype);
// Uniform within `range`, and never all zeros unless the range is.
Tensor seeded_tensor(DType dtype, Shape shape, Range range, uint64_t seed);

}  // namespace nybble::harness
