// The two-dimensional transforms of Winograd's F(4x4, 3x3). A Form supplies the one-dimensional ones.
#pragma once

#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Applies `transform` down each column of read(y, x), then along each row, into write(y, x, value).
template <int kFrom, int kTo, class V, class Transform, class Read, class Write>
HWY_INLINE void transform_square(const Transform& transform, const Read& read, const Write& write) {
  V half_done[kTo][kFrom];
  V from[kFrom], to[kTo];
  NYBBLE_UNROLLED
  for (int x = 0; x < kFrom; ++x) {
    NYBBLE_UNROLLED
    for (int y = 0; y < kFrom; ++y) from[y] = read(y, x);
    transform(from, to);
    NYBBLE_UNROLLED
    for (int y = 0; y < kTo; ++y) half_done[y][x] = to[y];
  }
  NYBBLE_UNROLLED
  for (int y = 0; y < kTo; ++y) {
    transform(half_done[y], to);
    NYBBLE_UNROLLED
    for (int x = 0; x < kTo; ++x) write(y, x, to[x]);
  }
}

template <class Form>
struct Winograd {
  using Element = typename Form::Element;
  using Lane = typename Form::Lane;
  static constexpr int64_t kGrowth = Form::kGrowth;

  static void input(const std::byte* tile, int64_t row_bytes, int64_t pixel_bytes, int32_t zero_point,
                    Planes planes) {
    for (int64_t i = 0; i < pixel_bytes; i += kVectorBytes) {
      std::byte* output = planes.first + i;
      transform_square<6, 6, Vector<Element>>(
          Form::transform_input,
          [&](int y, int x) NYBBLE_LAMBDA {
            return Form::load_input(tile + y * row_bytes + x * (pixel_bytes / kGrowth) + i / kGrowth);
          },
          [&](int y, int x, Vector<Element> value) NYBBLE_LAMBDA {
            // An offset common to all of the tile reaches this one position, 36 times over.
            if (y == 1 && x == 1)
              value = hn::Sub(value, hn::Set(Full<Element>(), static_cast<Element>(36 * zero_point)));
            store(value, output);
            output += planes.stride;
          });
    }
  }

  static void weights(const WinogradWeights& packed, Planes planes) {
    const auto [first, tap_bytes, step_bytes, steps, vectors] = packed;
    for (int64_t step = 0; step < steps; ++step) {
      const std::byte* lanes = first + step / kGrowth * step_bytes;
      for (int64_t v = 0; v < vectors; ++v, planes.first += kVectorBytes) {
        std::byte* output = planes.first;
        transform_square<3, 6, Vector<Element>>(
            Form::transform_weights,
            [&](int y, int x) NYBBLE_LAMBDA {
              return Form::load_weights(lanes + (y * 3 + x) * tap_bytes, v, step % kGrowth);
            },
            [&](int, int, Vector<Element> value) NYBBLE_LAMBDA {
              store(value, output);
              output += planes.stride;
            });
      }
    }
  }

  static void output(Planes planes, int64_t pixel_bytes, int64_t row_bytes, std::byte* tile) {
    for (int64_t i = 0; i < pixel_bytes; i += kVectorBytes) {
      transform_square<6, 4, Vector<Lane>>(
          Form::transform_sums,
          [&](int y, int x)
              NYBBLE_LAMBDA { return load<Lane>(planes.first + (y * 6 + x) * planes.stride + i); },
          [&](int y, int x, Vector<Lane> value)
              NYBBLE_LAMBDA { store(Form::rescale(value), tile + y * row_bytes + x * pixel_bytes + i); });
    }
  }

  static constexpr WinogradKernels kKernels = {kGrowth, multiply<typename Form::Product>, input, weights,
                                               output};
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
