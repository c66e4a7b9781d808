// How blocks hand each other their results. Neither way has a fence, which would wait for all the
// stores that the multiprocessor has under way.
#pragma once

#include "training/cuda/module/teams.cuh"

namespace nybble::cuda {

#if !defined(__CUDACC__)
using emulation::mbarrier_wait, emulation::cluster_arrive, emulation::cluster_wait,
    emulation::mbarrier_expect_bytes, emulation::pause, emulation::store_async, emulation::mbarrier_init;
#elif __CUDA_ARCH__ >= 900
NYBBLE_DEVICE uint32_t shared_address(const void* own) { return __cvta_generic_to_shared(own); }

NYBBLE_DEVICE void mbarrier_init(uint64_t& mbarrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
                   shared_address(&mbarrier))
               : "memory");
}
NYBBLE_DEVICE void mbarrier_expect_bytes(uint64_t& mbarrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&mbarrier)),
               "r"(bytes)
               : "memory");
}
NYBBLE_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
NYBBLE_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// To the other block's copy of `own`, and counted by its copy of `mbarrier`.
NYBBLE_DEVICE void store_async(int rank, float& own, uint64_t& mbarrier, float word) {
  asm volatile(
      "{ .reg .b32 word, counter;"
      "mapa.shared::cluster.u32 word, %0, %2;"
      "mapa.shared::cluster.u32 counter, %1, %2;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [word], %3, [counter]; }" ::"r"(
          shared_address(&own)),
      "r"(shared_address(&mbarrier)), "r"(rank), "f"(word)
      : "memory");
}

NYBBLE_DEVICE void mbarrier_wait(uint64_t& mbarrier) {
  for (uint32_t is_done = 0; is_done == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(is_done)
        : "r"(shared_address(&mbarrier))
        : "memory");
  }
}
#else
// No plan for such code has a cluster.
NYBBLE_DEVICE void mbarrier_init(uint64_t&) { __trap(); }
NYBBLE_DEVICE void mbarrier_expect_bytes(uint64_t&, uint32_t) {}
NYBBLE_DEVICE void cluster_arrive() {}
NYBBLE_DEVICE void cluster_wait() {}
NYBBLE_DEVICE void store_async(int, float&, uint64_t&, float) {}
NYBBLE_DEVICE void mbarrier_wait(uint64_t&) {}
#endif

#ifdef __CUDACC__
NYBBLE_DEVICE void pause() { __nanosleep(20); }
#endif

template <class Partial>
constexpr int kWords = sizeof(Partial) / sizeof(float);

// Distributed shared memory: in each block of a cluster, to be used once. All threads make each call but
// `send`.
template <class Partial, int kSlots>
class ClusterExchange {
 public:
  // Early, so that the blocks have met by the time that they send.
  NYBBLE_DEVICE void open(int slots) {
    if (threadIdx.x == 0) mbarrier_init(mbarrier_);
    __syncthreads();  // nvcc may start it as the whole warp, which racecheck would then find at odds with the
                      // next.
    if (threadIdx.x == 0) mbarrier_expect_bytes(mbarrier_, slots * sizeof(Partial));
    cluster_arrive();
  }
  NYBBLE_DEVICE void await_others() { cluster_wait(); }

  NYBBLE_DEVICE void send(int rank, int slot, Partial partial) {
    float words[kWords<Partial>];
    memcpy(words, &partial, sizeof words);
#pragma unroll
    for (int i = 0; i < kWords<Partial>; ++i) store_async(rank, slots_[slot][i], mbarrier_, words[i]);
  }

  // For a block that has no cluster, in place of all else. A barrier must follow.
  NYBBLE_DEVICE void keep(int slot, Partial partial) { memcpy(slots_[slot], &partial, sizeof partial); }

  NYBBLE_DEVICE void await_all_slots() { mbarrier_wait(mbarrier_); }
  NYBBLE_DEVICE Partial operator[](int slot) const {
    Partial partial;
    memcpy(&partial, slots_[slot], sizeof partial);
    return partial;
  }

 private:
  uint64_t mbarrier_;
  float slots_[kSlots][kWords<Partial>];
};

// A result in the workspace, for blocks that run at the same time. Each word tells by itself whether it has
// come, so their order does not matter.
template <class Partial>
class GlobalPartial {
 public:
  // The grid must meet between this and any other call.
  NYBBLE_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < kWords<Partial>; ++i) words_[i] = kMissing;
  }

  NYBBLE_DEVICE void send(Partial partial) {
    uint32_t words[kWords<Partial>];
    memcpy(words, &partial, sizeof words);
#pragma unroll
    for (int i = 0; i < kWords<Partial>; ++i) words_[i] = min(words[i], kMissing - 1);  // Another NaN.
  }

  // Whatever has come so far, which only `await` can use.
  NYBBLE_DEVICE Partial peek() const {
    uint32_t words[kWords<Partial>];
#pragma unroll
    for (int i = 0; i < kWords<Partial>; ++i) words[i] = words_[i];
    Partial partial;
    memcpy(&partial, words, sizeof partial);
    return partial;
  }

  NYBBLE_DEVICE Partial await(Partial peeked) const {
    for (;; peeked = peek()) {
      uint32_t words[kWords<Partial>];
      memcpy(words, &peeked, sizeof words);
      bool is_whole = true;
#pragma unroll
      for (const uint32_t word : words) is_whole &= word != kMissing;
      if (is_whole) return peeked;
      pause();
    }
  }

 private:
  static constexpr uint32_t kMissing = 0xFFFFFFFF;

  volatile uint32_t words_[kWords<Partial>];
};

}  // namespace nybble::cuda
