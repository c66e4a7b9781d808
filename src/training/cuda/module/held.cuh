// One round of one thread: evenly spaced packs, held in registers.
#pragma once

#include "training/cuda/module/passes.cuh"

namespace nybble::cuda {

template <class Pass>
constexpr int kRoundPacks = Pass::kBackward ? kHeldPacks / 2 : kHeldPacks;

template <class T>
NYBBLE_DEVICE void exchange(T& a, T& b) {
  const T old = a;
  a = b;
  b = old;
}

template <class Pass, class Format, int kSize, int kPacks = kRoundPacks<Pass>>
class Held {
 public:
  using Packed = Pack<Format, kSize>;
  static constexpr int kAllPacks = Pass::kBackward ? 2 * kPacks : kPacks;

  // A count past kPacks means kPacks.
  NYBBLE_DEVICE void locate(int64_t first, int64_t step, int count) {
    first_ = first;
    step_ = step;
    count_ = count < kPacks ? count : kPacks;
  }

  // All loads are in flight before the first is used.
  NYBBLE_DEVICE void load(const Pass& pass) {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (k >= count_) continue;
      x_[k] = Packed::load(pass.call.x, first_ + k * step_);
      if constexpr (Pass::kBackward) dy_[k] = Packed::load(pass.call.dy, first_ + k * step_);
    }
  }

  // Exchanges the packs with the thread's own in shared memory.
  template <int kThreads>
  NYBBLE_DEVICE void swap(Packed (&parked)[kAllPacks][kThreads]) {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      exchange(x_[k], parked[k][threadIdx.x]);
      if constexpr (Pass::kBackward) exchange(dy_[k], parked[kPacks + k][threadIdx.x]);
    }
  }

  template <int kChannels>
  NYBBLE_DEVICE void add_to(const Pass& pass, const Channel (&channels)[kChannels],
                            typename Pass::Partial (&partials)[kChannels]) const {
    if (count_ <= 0) return;
    typename Pass::Tally tallies[kChannels];
#pragma unroll
    for (int i = 0; i < kChannels; ++i) tallies[i] = Pass::open(partials[i], x_[0][i]);
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (k < count_) pass.template add<kSize>(x_[k], dy_[k], channels, tallies);
    }
    const auto added = static_cast<float>(count_ * (kSize / kChannels));
#pragma unroll
    for (int i = 0; i < kChannels; ++i) partials[i] = Pass::close(partials[i], tallies[i], added);
  }

  template <int kChannels>
  NYBBLE_DEVICE void write(const Pass& pass, const Channel (&channels)[kChannels]) const {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (k >= count_) continue;
      float results[kSize];
      pass.compute(x_[k], dy_[k], channels, results);
      Packed::store(pass.output(), first_ + k * step_, results);
    }
  }

 private:
  Packed x_[kPacks], dy_[kPacks];
  int64_t first_, step_;
  int count_;
};

}  // namespace nybble::cuda
