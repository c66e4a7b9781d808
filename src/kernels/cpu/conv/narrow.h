// Float convolutions whose groups are no wider than a vector, depthwise ones above all. Channels lie along
// the lanes, and a tile is a few pixels of one row, so that each input is loaded once for each row of the
// window. Within a group, each input channel in turn is spread over the group's lanes.
#pragma once

#include "kernels/cpu/gemm/float_finish.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

template <int kGroup>
HWY_INLINE Floats spread_channel(const float* pixel, int64_t channel) {
  if constexpr (kGroup == 1) {
    return load<float>(pixel);
  } else if constexpr (kGroup == kLanes) {
    return splat(pixel[channel]);
  } else if constexpr (kGroup == 8) {
    const Ints firsts = hn::And(hn::Iota(kI32, 0), hn::Set(kI32, -kGroup));
    return hn::TableLookupLanes(
        load<float>(pixel),
        hn::IndicesFromVec(kF32, hn::Add(firsts, hn::Set(kI32, static_cast<int32_t>(channel)))));
  } else {
    const Floats x = load<float>(pixel);
    return channel == 0   ? hn::Broadcast<0>(x)
           : channel == 1 ? hn::Broadcast<1>(x)
           : channel == 2 ? hn::Broadcast<2>(x)
                          : hn::Broadcast<3>(x);
  }
}

template <int kGroup, int kWidth, int kStride, int kPixels>
void narrow_conv(const NarrowConv& given) {
  constexpr int kInputs = (kPixels - 1) * kStride + kWidth;
  const NarrowConv conv = given;  // The stores might alias the original.
  const Finishing with = *conv.finishing;
  const float* weights = conv.weights;
  const std::byte *later_input = conv.later_input, *later_output = conv.later_output;
  for (int64_t next = 0; next < conv.channels; next += kLanes) {
    const int64_t c = std::min(next, conv.channels - kLanes);
    Floats sums[kPixels];
    NYBBLE_UNROLLED
    for (int p = 0; p < kPixels; ++p) sums[p] = splat(0);
    const auto add_channel = [&](const float* const* row, int64_t channel) NYBBLE_LAMBDA {
      Floats taps[kWidth];
      NYBBLE_UNROLLED
      for (int t = 0; t < kWidth; ++t) taps[t] = load<float>(weights + t * kLanes);
      weights += kWidth * kLanes;
      NYBBLE_UNROLLED
      for (int i = 0; i < kInputs; ++i) {
        const Floats x = spread_channel<kGroup>(row[i] + c, channel);
        NYBBLE_UNROLLED
        for (int t = 0; t < kWidth; ++t) {
          const int p = (i - t) / kStride;
          if (i >= t && (i - t) % kStride == 0 && p < kPixels) sums[p] = hn::MulAdd(x, taps[t], sums[p]);
        }
      }
    };
    const float* const* row = conv.inputs;
    for (int64_t y = 0; y < conv.window_rows; ++y, row += kInputs) {
      if constexpr (kGroup == 4 && kLanes > 4) {
        add_channel(row, 0), add_channel(row, 1), add_channel(row, 2), add_channel(row, 3);
      } else {
        _Pragma("GCC unroll 1") for (int64_t channel = 0; channel < kGroup; ++channel)
            add_channel(row, channel);
      }
    }
    constexpr int64_t kOutputBytes = kPixels * kVectorBytes, kInputBytes = kStride * kStride * kOutputBytes;
    NYBBLE_UNROLLED
    for (int64_t i = 0; i < kInputBytes; i += 64) prefetch_far(later_input + i);
    NYBBLE_UNROLLED
    for (int64_t i = 0; i < kOutputBytes; i += 64) prefetch_far(later_output + i);
    later_input += kInputBytes, later_output += kOutputBytes;
    finish_floats(sums, with, c, conv.residual == nullptr ? nullptr : conv.residual + c, conv.output + c,
                  conv.channels, conv.pixels);
  }
}

template <int kGroup, int kWidth>
NarrowKernel narrow_kernel_of(int64_t stride, int64_t tile_pixels) {
  static constexpr auto kKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{
        &narrow_conv<kGroup, kWidth, 1 + kIndex % 2, NarrowConv::kFewestPixels + kIndex / 2>...};
  }(std::make_integer_sequence<int, 2 * (NarrowConv::kMostPixels - NarrowConv::kFewestPixels + 1)>());
  return stride > 2 ? nullptr : kKernels[2 * (tile_pixels - NarrowConv::kFewestPixels) + stride - 1];
}

inline NarrowKernel narrow_kernel(int64_t group_channels, int64_t width, int64_t stride,
                                  int64_t tile_pixels) {
  if (group_channels == 1 && width == 3) return narrow_kernel_of<1, 3>(stride, tile_pixels);
  if (group_channels == 1 && width == 5) return narrow_kernel_of<1, 5>(stride, tile_pixels);
  if (group_channels == 1 && width == 7) return narrow_kernel_of<1, 7>(stride, tile_pixels);
  if (group_channels == 4 && width == 3) return narrow_kernel_of<4, 3>(stride, tile_pixels);
  if constexpr (kLanes > 8) {
    if (group_channels == 8 && width == 3) return narrow_kernel_of<8, 3>(stride, tile_pixels);
  }
  if (group_channels == kLanes && width == 3) return narrow_kernel_of<kLanes, 3>(stride, tile_pixels);
  return nullptr;
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
