#include "kernels/cpu/simd/peak.h"

#include "kernels/cpu/integer/dot.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

// With the fastest instruction that is exact for all 8-bit operands.
int64_t multiply(int64_t rounds) {
  const Ints factors = hn::Iota(kI32, 0x01020304);
  run_chains<int32_t>(rounds, [&](Ints sums) NYBBLE_LAMBDA {
    return kHasByteDot ? add_byte_dot(sums, factors, factors)
                       : pinned(hn::Add(sums, pair_dot(sums, factors)));
  });
  return rounds * kChains * kLanes * (kHasByteDot ? 4 : 2);
}

}  // namespace

constinit const PeakKernels kIntegerPeaks = {multiply};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
