#pragma once

#include <bit>

#include "kernels/cpu/gemm/float_finish.h"
#include "kernels/cpu/gemm/register_tile.h"
#include "kernels/cpu/gemm/sparse_kernels.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// By their bits, so that a NaN is marked.
inline void mark_steps(const std::byte* row, const Segment* segments, int64_t count, StepMask* masks,
                       int64_t stride) {
  for (; count > 0; --count, ++segments, masks += stride) {
    const auto* input = reinterpret_cast<const int32_t*>(row + segments->offset);
    StepMask zeros = 0;
    const auto add = [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      uint64_t bits = 0;
      hn::StoreMaskBits(kI32, hn::Eq(load_up_to(kI32, input + i, part), hn::Zero(kI32)),
                        reinterpret_cast<uint8_t*>(&bits));
      zeros |= bits << i;
    };
    if (segments->steps == SparseKernels::kMostSteps) {
      NYBBLE_UNROLLED
      for (int64_t i = 0; i < SparseKernels::kMostSteps; i += kLanes) add(i, kLanes);
    } else {
      for_each_vector(segments->steps, add);
    }
    *masks = ~zeros << (SparseKernels::kMostSteps - segments->steps) >>
             (SparseKernels::kMostSteps - segments->steps);
  }
}

template <int kVectors>
struct SparseRows {
  static HWY_INLINE const std::byte* weights_at(const StripSegment& segment, int64_t panel_bytes,
                                                uint64_t step, int vector) {
    const int panel = vector / kPanelVectors,
              width = std::min(kPanelVectors, kVectors - panel * kPanelVectors);
    const std::byte* first = segment.strip + panel * panel_bytes + segment.first_step * width * kVectorBytes;
    return first + step * width * kVectorBytes + vector % kPanelVectors * kVectorBytes;
  }

  template <bool kFinishes>
  static void run(const SparseProduct& given) {
    const SparseProduct with = given;  // The stores might alias the original.
    StepMask upcoming = with.upcoming_steps;
    const int64_t fetches = (std::popcount(upcoming) + with.row_count - 1) / with.row_count;
    for (int64_t r = 0; r < with.row_count; ++r) {
      for (int64_t i = 0; i < fetches && upcoming != 0; ++i, upcoming &= upcoming - 1)
        fetch(with, __builtin_ctzll(upcoming));
      NYBBLE_UNROLLED
      for (int64_t i = 0; i < SparseKernels::kMostSteps * kLaneBytes; i += 64)
        __builtin_prefetch(with.rows[r + SparseKernels::kRowsAhead] + with.offset + i);
      float* kept = with.sums + r * kVectors * kLanes;
      Floats sums[kVectors];
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        sums[v] = with.weights.first_step == 0 ? splat(0) : load<float>(kept + v * kLanes);
      add_steps(sums, with, r);
      if constexpr (kFinishes) {
        finish(sums, with, r);
      } else {
        NYBBLE_UNROLLED
        for (int v = 0; v < kVectors; ++v) store(sums[v], kept + v * kLanes);
      }
    }
  }

  static HWY_INLINE void fetch(const SparseProduct& with, uint64_t step) {
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; v += 64 / kVectorBytes)
      prefetch_far(weights_at(with.upcoming, with.panel_bytes, step, v));
  }

  // The mask runs ahead of the multiplications, which hides the mispredicted end of the loop.
  static HWY_INLINE void add_steps(Floats (&sums)[kVectors], const SparseProduct& with, int64_t row) {
    const std::byte* input = with.rows[row] + with.offset;
    for (StepMask mask = with.masks[row]; mask != 0; mask &= mask - 1) {
      const uint64_t step = __builtin_ctzll(mask);
      const Floats x = broadcast<float>(input + step * kLaneBytes);
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        sums[v] = hn::MulAdd(x, load<float>(weights_at(with.weights, with.panel_bytes, step, v)), sums[v]);
    }
  }

  static HWY_INLINE void finish(const Floats (&sums)[kVectors], const SparseProduct& with, int64_t row) {
    constexpr int64_t kRowsLater = 4;
    const Finishing finishing = *with.finishing;
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const int64_t first = row * with.output_stride + v * kLanes,
                    later = first + kRowsLater * with.output_stride;
      Floats y[] = {sums[v]};
      finish_floats(y, finishing, with.first_column + v * kLanes,
                    with.residual == nullptr ? nullptr : with.residual + first, with.output + first, 0);
      if (v * kVectorBytes % 64 != 0) continue;
      __builtin_prefetch(with.output + later, 1);
      if (with.residual != nullptr) __builtin_prefetch(with.residual + later);
    }
  }
};

// A segment of them takes 24 or 32 KB.
constexpr int kMostSparsePanels = kHas32Registers ? 2 : 6;

template <int kVectors = kMostSparsePanels * kPanelVectors>
void multiply_sparse(const SparseProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.vectors < kVectors) return multiply_sparse<kVectors - 1>(product);
  }
  product.finishing != nullptr ? SparseRows<kVectors>::template run<true>(product)
                               : SparseRows<kVectors>::template run<false>(product);
}

constexpr SparseKernels kSparse = {kMostSparsePanels, kHas32Registers ? 0.25 : 0.13, mark_steps,
                                   multiply_sparse<>};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
