// How threads work together: in a warp and in a block.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "training/cuda/launch.h"

// Everything is inlined, so that arrays stay in registers.
#define NYBBLE_DEVICE __device__ __forceinline__

namespace nybble::cuda {

// The block's one T, with no contents to begin with.
template <class T>
NYBBLE_DEVICE T& shared_memory() {
#ifdef __CUDACC__
  __shared__ T storage;
  return storage;
#else
  return *static_cast<T*>(emulation::shared_memory(typeid(T), sizeof(T)));
#endif
}

struct Division {
  unsigned quotient, remainder;
};
NYBBLE_DEVICE Division divide(unsigned a, unsigned b, uint32_t inverse) {
  const unsigned estimate = __umulhi(a, inverse);
  const unsigned rest = a - estimate * b;
  return rest < b ? Division{estimate, rest} : Division{estimate + 1, rest - b};
}

NYBBLE_DEVICE float from_lane(float value, int lane) { return __shfl_sync(0xFFFFFFFF, value, lane); }
NYBBLE_DEVICE Moments from_lane(Moments m, int lane) {
  return {from_lane(m.count, lane), from_lane(m.mean, lane), from_lane(m.squares, lane)};
}
NYBBLE_DEVICE Sums from_lane(Sums s, int lane) {
  return {from_lane(s.plain, lane), from_lane(s.centred, lane)};
}

// Chan's formula. Equal means merge exactly, and an empty side changes nothing.
NYBBLE_DEVICE Moments merge(Moments a, Moments b) {
  const float count = a.count + b.count;
  const float gap = b.mean - a.mean;
  const float shift = a.count == 0 ? gap : gap * __fdividef(b.count, count);
  const float between = b.count == 0 ? 0 : shift * (gap * a.count);
  return {count, a.mean + shift, a.squares + b.squares + between};
}
NYBBLE_DEVICE Sums merge(Sums a, Sums b) { return {a.plain + b.plain, a.centred + b.centred}; }
NYBBLE_DEVICE float merge(float a, float b) { return a + b; }

// A team is `size` neighbouring lanes, a power of two.
NYBBLE_DEVICE int team_member(int size) { return threadIdx.x & (size - 1); }
NYBBLE_DEVICE int whole_teams(unsigned threads, int size) { return threads >> (__ffs(size) - 1); }

// Each team gets the same bits. The whole warp must call it.
template <class Partial>
NYBBLE_DEVICE Partial merge_lanes(Partial partial, int size) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance >= size) break;
    partial = merge(partial, from_lane(partial, lane ^ distance));
  }
  return std::is_same_v<Partial, Moments> ? from_lane(partial, lane & -size) : partial;
}

// Likewise, of `entry(0)` to `entry(count - 1)`. The first must not be empty unless all are. Moments are
// added up about their common mean, which is quicker than a chain of merges.
template <class Entry>
NYBBLE_DEVICE auto merge_entries(int count, int size, Entry entry) {
  auto sum = [&](auto term) {
    decltype(term(entry(0))) total = {};
#pragma unroll 2
    for (int i = team_member(size); i < count; i += size) total = merge(total, term(entry(i)));
    return merge_lanes(total, size);
  };
  if constexpr (std::is_same_v<decltype(entry(0)), Sums>) {
    return sum([](Sums sums) { return sums; });
  } else {
    const float pivot = count > 0 ? entry(0).mean : 0;
    const Sums first = sum([&](Moments m) { return Sums{m.count, m.count * (m.mean - pivot)}; });
    const float mean = pivot + __fdividef(first.centred, fmaxf(first.plain, 1));
    return Moments{first.plain, mean,
                   sum([&](Moments m) { return fmaf(m.count * (m.mean - mean), m.mean - mean, m.squares); })};
  }
}

// All threads must call it, and get the same bits. Between two calls with one kUse there must be a barrier.
template <int kUse = 0, class Partial>
NYBBLE_DEVICE Partial merge_block(Partial partial) {
  struct Warps {
    Partial totals[kWarpSize];
  };
  partial = merge_lanes(partial, kWarpSize);
  if (blockDim.x == kWarpSize) return partial;
  auto& totals = shared_memory<Warps>().totals;
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) totals[threadIdx.x / kWarpSize] = partial;
  __syncthreads();
  return merge_lanes(lane < blockDim.x / kWarpSize ? totals[lane] : Partial{}, kWarpSize);
}

// For KernelLaunch::starts_early.
NYBBLE_DEVICE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
NYBBLE_DEVICE void await_last_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A pass starts where the one before it ended, which may still be in the cache.
NYBBLE_DEVICE unsigned block_number(Phase phase, bool backward) {
  const bool descends = phase == Phase::Apply || (phase == Phase::Whole && backward);
  return descends ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

}  // namespace nybble::cuda
