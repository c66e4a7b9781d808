// The columns of a state never meet, so a strip of them stays in the first-level cache for all the tokens.
#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int kStateVectors = 4;

template <int kVectors>
class StateStrip {
 public:
  StateStrip(const Recurrence& work, void* scratch) : work_(work), state_(static_cast<float*>(scratch)) {}

  void run() {
    for (int64_t i = 0; i < work_.depth; ++i) {
      Floats row[kVectors];
      load_row(work_.initial == nullptr ? nullptr : work_.initial + i * work_.width, row);
      for (int v = 0; v < kVectors; ++v) store(row[v], state_ + (i * kVectors + v) * kLanes);
    }
    for (int64_t t = 0; t < work_.tokens; ++t) {
      step(t);
      if (t >= work_.first_saved) save(work_.saved + (t - work_.first_saved) * work_.saved_stride);
    }
    if (work_.tokens == 0) save(work_.saved);
  }

 private:
  HWY_INLINE int64_t part(int v) const { return v + 1 < kVectors ? kLanes : work_.columns - v * kLanes; }

  HWY_INLINE void load_row(const float* from, Floats* row) const {
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v)
      row[v] = from == nullptr ? splat(0) : load_up_to(kF32, from + v * kLanes, part(v));
  }

  void save(float* to) const {
    for (int64_t i = 0; i < work_.depth; ++i) {
      for (int v = 0; v < kVectors; ++v)
        store_up_to(load<float>(state_ + (i * kVectors + v) * kLanes), to + i * work_.width + v * kLanes,
                    part(v));
    }
  }

  // Sums weights[i] times what `row_of` makes of row i. Two sets of sums hide the latency of each.
  template <class RowOf>
  HWY_INLINE void weighted_rows(const float* weights, const RowOf& row_of, Floats* result) const {
    Floats sums[2][kVectors];
    load_row(nullptr, sums[0]);
    load_row(nullptr, sums[1]);
    float* const state = state_;
    const auto add = [&](int64_t i, Floats* sum) NYBBLE_LAMBDA {
      Floats row[kVectors];
      const Floats weight = splat(weights[i]);
      row_of(i, state + i * kVectors * kLanes, row);
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) sum[v] = hn::MulAdd(weight, row[v], sum[v]);
    };
    const int64_t depth = work_.depth;
    for (int64_t i = 0; i + 1 < depth; i += 2) {
      add(i, sums[0]);
      add(i + 1, sums[1]);
    }
    if (depth % 2 != 0) add(depth - 1, sums[0]);
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v) result[v] = hn::Add(sums[0][v], sums[1][v]);
  }

  HWY_INLINE void step(int64_t t) {
    const float* key = work_.k.at(t);
    const float* decay = work_.decay.at(t);
    const int64_t decay_step = work_.decay_step;
    const auto plain = [](int64_t, const float* stored, Floats* row) NYBBLE_LAMBDA {
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) row[v] = load<float>(stored + v * kLanes);
    };
    const auto decayed = [=](int64_t i, const float* stored, Floats* row) NYBBLE_LAMBDA {
      const Floats factor = splat(decay[i * decay_step]);
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) row[v] = hn::Mul(load<float>(stored + v * kLanes), factor);
    };
    Floats update[kVectors], sums[kVectors];
    load_row(work_.v.at(t), update);
    if (work_.rate.first != nullptr) {
      weighted_rows(key, decayed, sums);
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        update[v] = hn::Mul(hn::Sub(update[v], sums[v]), splat(*work_.rate.at(t)));
    }
    const auto updated = [&](int64_t i, float* stored, Floats* row) NYBBLE_LAMBDA {
      const Floats factor = splat(key[i]);
      decayed(i, stored, row);
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        row[v] = hn::MulAdd(factor, update[v], row[v]);
        store(row[v], stored + v * kLanes);
      }
    };
    for (int64_t reader = 0; reader < work_.readers; ++reader) {
      const float* query = work_.q.at(t) + reader * work_.depth;
      reader == 0 ? weighted_rows(query, updated, sums) : weighted_rows(query, plain, sums);
      float* output = work_.output + t * work_.output_stride + reader * work_.width;
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        store_up_to(hn::Mul(sums[v], splat(work_.scale)), output + v * kLanes, part(v));
    }
  }

  const Recurrence& work_;
  float* state_;  // A row of kVectors for each step of the depth.
};

template <int kVectors = kStateVectors>
void recur(const Recurrence& work, void* scratch) {
  if constexpr (kVectors > 1) {
    if (work.columns <= (kVectors - 1) * kLanes) return recur<kVectors - 1>(work, scratch);
  }
  StateStrip<kVectors>(work, scratch).run();
}

}  // namespace

constinit const LinearAttentionKernels kLinearAttention = {kStateVectors * kLanes, recur<>};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
