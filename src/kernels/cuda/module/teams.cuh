// How threads work together: in a warp, in a block and in a cluster.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/launch.h"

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

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
// No plan for such code has a cluster.
NYBBLE_DEVICE void cluster_arrive() { __trap(); }
NYBBLE_DEVICE void cluster_wait() { __trap(); }
template <class T>
NYBBLE_DEVICE T read_from_block(const T& own, int /*rank*/) {
  return own;
}
#else
// Writes before every thread's arrival are seen after the wait.
NYBBLE_DEVICE void cluster_arrive() { __cluster_barrier_arrive(); }
NYBBLE_DEVICE void cluster_wait() { __cluster_barrier_wait(); }
// The other block's copy of something in shared memory. That block must not have ended.
template <class T>
NYBBLE_DEVICE T read_from_block(const T& own, int rank) {
  return *static_cast<const T*>(__cluster_map_shared_rank(&own, rank));
}
#endif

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

// Each `size` neighbouring lanes, a power of two, get the same bits. The whole warp must call it.
template <class Partial>
NYBBLE_DEVICE Partial merge_lanes(Partial partial, int size) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int distance = 1; distance < size; distance *= 2)
    partial = merge(partial, from_lane(partial, lane ^ distance));
  return from_lane(partial, lane & -size);
}

// A kernel may call each of these once, with all of its threads, which all get the same bits.
template <class Partial>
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

// The caller must cluster_wait() before it ends, as others may still be reading its total.
template <class Partial>
NYBBLE_DEVICE Partial merge_cluster(Partial block_total, int blocks) {
  Partial& published = shared_memory<Partial>();
  if (threadIdx.x == 0) published = block_total;
  cluster_arrive();
  cluster_wait();
  const Partial total = merge_lanes(read_from_block(published, threadIdx.x & (blocks - 1)), blocks);
  cluster_arrive();
  return total;
}

// A second pass starts where the first ended, which may still be in the cache.
NYBBLE_DEVICE unsigned block_number(Phase phase) {
  return phase == Phase::Apply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

}  // namespace nybble::cuda
