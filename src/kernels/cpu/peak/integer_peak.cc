#include "kernels/cpu/peak/peak.h"

#include "kernels/cpu/gemm/dot.h"

#ifdef NYBBLE_AMX
#include "kernels/cpu/gemm/amx.h"
#elif defined(NYBBLE_NEON_I8MM)
#include "kernels/cpu/gemm/i8mm.h"
#endif

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

#ifdef NYBBLE_AMX

int64_t multiply(int64_t rounds) {
  const Ints factors = hn::Iota(kI32, 0x01020304);
  claim_tiles();
  load_tile<kFirstInputTile>(&factors, 0);
  load_tile<kFirstWeightTile>(&factors, 0);
  for (int64_t round = 0; round < rounds; round += 4) {
    TileBlock<2, 2>::for_each([]<int kSums>(int64_t, int64_t) NYBBLE_LAMBDA {
      add_tile_product<kSums, kFirstInputTile, kFirstWeightTile>();
    });
  }
  release_tiles();
  return rounds * kTileSide * kTileSide * kVectorBytes;
}

#elif defined(NYBBLE_NEON_I8MM)

int64_t multiply(int64_t rounds) {
  const Ints factors = hn::Iota(kI32, 0x01020304);
  run_chains<int32_t>(rounds, [&](Ints sums) NYBBLE_LAMBDA { return add_square(sums, factors, factors); });
  return rounds * kChains * kLanes * 8;
}

#else

// With the fastest instruction that is exact for all 8-bit operands.
int64_t multiply(int64_t rounds) {
  const Ints factors = hn::Iota(kI32, 0x01020304);
  run_chains<int32_t>(rounds, [&](Ints sums) NYBBLE_LAMBDA {
    return kHasByteDot ? add_byte_dot(sums, factors, factors)
                       : pinned(hn::Add(sums, pair_dot(sums, factors)));
  });
  return rounds * kChains * kLanes * (kHasByteDot ? 4 : 2);
}

#endif

}  // namespace

constinit const PeakKernels kIntegerPeaks = {multiply};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
