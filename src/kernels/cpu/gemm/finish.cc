#include "kernels/cpu/gemm/bytes.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

template <Stored kType, int kVectors>
HWY_INLINE void prefetch_row(const void* array, int64_t index) {
  constexpr int64_t kSize = kType == Stored::Floats ? sizeof(float) : kType == Stored::Bytes ? 1 : 0;
  NYBBLE_UNROLLED
  for (int64_t i = 0; i < kVectors * kLanes * kSize; i += 64)
    prefetch_far(static_cast<const std::byte*>(array) + index * kSize + i);
}

template <bool kIntegerSums, Stored kResidual, Stored kOutput>
struct Finisher {
  // Does `count` columns from `first`: kVectors whole vectors, or part of one.
  template <int kVectors>
  static HWY_INLINE void finish_columns(const Finishing& with, const SumBlock& block, int64_t first,
                                        int64_t count) {
    Floats scales[kVectors], biases[kVectors];
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const int64_t column = block.first_column + first + v * kLanes;
      scales[v] = with.scales != nullptr ? load<float>(with.scales + column) : splat(1);
      biases[v] = with.biases != nullptr ? load<float>(with.biases + column) : splat(0);
    }
    // Copies, since the stores below might alias the originals.
    const Finishing f = with;
    const SumBlock b = block;
    for (int64_t r = 0; r < b.rows; ++r) {
      // The next block most often lies below this one.
      prefetch_row<kOutput, kVectors>(b.output, (r + b.rows) * b.output_stride + first);
      prefetch_row<kResidual, kVectors>(b.residual, (r + b.rows) * b.residual_stride + first);
      Floats y[kVectors];
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        const float* sums = static_cast<const float*>(b.sums) + r * b.sums_stride + first + v * kLanes;
        y[v] = hn::MulAdd(kIntegerSums ? hn::ConvertTo(kF32, load<int32_t>(sums)) : load<float>(sums),
                          scales[v], biases[v]);
      }
      if (kIntegerSums && f.rounds_early) {
        NYBBLE_UNROLLED
        for (int v = 0; v < kVectors; ++v) {
          const Floats level = hn::Round(hn::Min(hn::Max(y[v], splat(f.early_low)), splat(f.early_high)));
          y[v] = hn::Mul(level, splat(f.early_scale));
        }
      }
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kResidual != Stored::Nothing) {
          const Floats residual =
              load_residual(f, b.residual, r * b.residual_stride + first + v * kLanes, count);
          y[v] = hn::MulAdd(residual, splat(f.residual_scale), y[v]);
        }
        if constexpr (kOutput == Stored::Floats) {
          float* output = static_cast<float*>(b.output) + r * b.output_stride + first + v * kLanes;
          store_up_to(at_most(at_least(y[v], splat(f.low)), splat(f.high)), output, count);
        }
      }
      if constexpr (kOutput == Stored::Bytes) {
        if (!kIntegerSums || !f.fits_int32) {
          NYBBLE_UNROLLED
          for (int v = 0; v < kVectors; ++v)
            y[v] = hn::Min(hn::Max(y[v], splat(f.low)), splat(f.high));  // A NaN becomes the lowest level.
        }
        store_up_to(to_bytes(y, f), static_cast<uint8_t*>(b.output) + r * b.output_stride + first, count);
      }
    }
  }

  static HWY_INLINE Floats load_residual(const Finishing& with, const void* residual, int64_t index,
                                         int64_t count) {
    if constexpr (kResidual == Stored::Floats) {
      return load_up_to(kF32, static_cast<const float*>(residual) + index, count);
    } else {
      const auto bytes =
          load_up_to(hn::FixedTag<uint8_t, kLanes>(), static_cast<const uint8_t*>(residual) + index, count);
      // Under the exponent of 2^23, a small integer is a float already.
      const Ints raised = hn::Xor(hn::PromoteTo(kI32, bytes), hn::Set(kI32, 0x4B000000 | with.residual_flip));
      return hn::Sub(hn::BitCast(kF32, raised),
                     splat(0x1p23F + static_cast<float>(with.residual_zero_point)));
    }
  }

  static void finish(const Finishing& with, const SumBlock& block) {
    int64_t c = 0;
    for (; c + 4 * kLanes <= block.columns; c += 4 * kLanes) finish_columns<4>(with, block, c, 4 * kLanes);
    if (c + 2 * kLanes <= block.columns) {
      finish_columns<2>(with, block, c, 2 * kLanes);
      c += 2 * kLanes;
    }
    for (; c < block.columns; c += kLanes) finish_columns<1>(with, block, c, block.columns - c);
  }
};

template <Stored kOutput>
FinishKernel choose_integer(Stored residual) {
  if (residual == Stored::Nothing) return Finisher<true, Stored::Nothing, kOutput>::finish;
  return residual == Stored::Floats ? Finisher<true, Stored::Floats, kOutput>::finish
                                    : Finisher<true, Stored::Bytes, kOutput>::finish;
}

FinishKernel choose(bool integer_sums, Stored residual, Stored output) {
  if (integer_sums)
    return output == Stored::Bytes ? choose_integer<Stored::Bytes>(residual)
                                   : choose_integer<Stored::Floats>(residual);
  if (output == Stored::Bytes) return Finisher<false, Stored::Nothing, Stored::Bytes>::finish;
  return residual == Stored::Nothing ? Finisher<false, Stored::Nothing, Stored::Floats>::finish
                                     : Finisher<false, Stored::Floats, Stored::Floats>::finish;
}

}  // namespace

constinit const FinishKernels kFinish = {choose};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
