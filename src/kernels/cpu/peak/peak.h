#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Enough to hide the latency of every multiplier that a core has.
constexpr int64_t kChains = kHas32Registers ? 24 : 12;

// Stops the compiler from dropping the work that made `vector`.
template <class V>
HWY_INLINE void keep(V vector) {
  [[maybe_unused]] const volatile auto sum = hn::ReduceSum(hn::DFromV<V>(), vector);
}

template <class T, class Step>
HWY_INLINE void run_chains(int64_t rounds, const Step& step) {
  Vector<T> chains[kChains];
  NYBBLE_UNROLLED for (int64_t i = 0; i < kChains; ++i) chains[i] = hn::Iota(Full<T>(), i + 2);
  for (int64_t round = 0; round < rounds; ++round) {
    NYBBLE_UNROLLED for (int64_t i = 0; i < kChains; ++i) chains[i] = step(chains[i]);
  }
  NYBBLE_UNROLLED for (int64_t i = 0; i < kChains; ++i) keep(chains[i]);
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
