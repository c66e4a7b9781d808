// The depthwise loops that float and integer products share. A Form is as in register_tile.h.
#pragma once

#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

template <class Form>
struct DepthwiseTiles {
  using Lane = typename Form::Lane;

  template <int kPixels>
  struct Tile {
    static void run(int64_t first, const DepthwiseConv& product) {
      const auto [taps, tap_count, pixel_stride, pixels, channels, weights, start, output, slides] = product;
      for (int64_t c = 0; c < channels; c += kLanes) {
        Vector<Lane> sums[kPixels];
        NYBBLE_UNROLLED
        for (int p = 0; p < kPixels; ++p) sums[p] = load<Lane>(static_cast<const Lane*>(start) + c);
        int64_t t = 0;
        do {
          const Vector<Lane> weight = load<Lane>(weights + (t * channels + c) * kLaneBytes);
          const Lane* input = reinterpret_cast<const Lane*>(taps[t]) + first * pixel_stride + c;
          NYBBLE_UNROLLED
          for (int p = 0; p < kPixels; ++p)
            sums[p] = Form::add_gemm(sums[p], load<Lane>(input + p * pixel_stride), weight);
        } while (++t != tap_count);
        NYBBLE_UNROLLED
        for (int p = 0; p < kPixels; ++p)
          store(sums[p], static_cast<Lane*>(output) + (first + p) * channels + c);
      }
    }
  };
};

// A window three pixels wide slides along, with its weights in registers. Each input is loaded once, and
// adds to the three sums that see it.
template <class Form, int kRows>
void slide_window(const DepthwiseConv& product) {
  using Lane = typename Form::Lane;
  const int64_t channels = product.channels, stride = product.pixel_stride * kLaneBytes;
  const int64_t end = (product.pixels + 2) * stride;
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vector<Lane> weights[kRows][3];
    const std::byte* rows[kRows];
    NYBBLE_UNROLLED
    for (int t = 0; t < 3 * kRows; ++t) {
      weights[t / 3][t % 3] = load<Lane>(product.weights + (t * channels + c) * kLaneBytes);
      rows[t / 3] = product.taps[t / 3 * 3] + c * kLaneBytes;
    }
    const Vector<Lane> start = load<Lane>(static_cast<const Lane*>(product.start) + c);
    Vector<Lane> sums[3] = {start, start, start};
    const auto advance = [&](int64_t offset) NYBBLE_LAMBDA {
      sums[2] = sums[1];
      sums[1] = sums[0];
      sums[0] = start;
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Vector<Lane> input = load<Lane>(rows[r] + offset);
        NYBBLE_UNROLLED
        for (int i = 0; i < 3; ++i) sums[i] = Form::add_gemm(sums[i], input, weights[r][i]);
      }
    };
    advance(0);
    advance(stride);
    Lane* output = static_cast<Lane*>(product.sums) + c;
    for (int64_t offset = 2 * stride; offset < end; offset += stride, output += channels) {
      advance(offset);
      store(sums[2], output);
    }
  }
}

template <class Form>
void depthwise(const DepthwiseConv& product) {
  if (product.slides && product.pixels >= 6) {
    if (product.tap_count == 3) return slide_window<Form, 1>(product);
    if (product.tap_count == 6) return slide_window<Form, 2>(product);
    if (product.tap_count == 9) return slide_window<Form, 3>(product);
  }
  for_each_tile<DepthwiseTiles<Form>::template Tile, 8>(product.pixels, product);
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
