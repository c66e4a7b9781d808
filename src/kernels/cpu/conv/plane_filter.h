// The second link of a chain. A tile is some pixels of one row, so that each input is loaded once for each
// row of the window.
#pragma once

#include "kernels/cpu/conv/expansion.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// The first `count` lanes of each pixel.
template <class V, int kPixels>
HWY_INLINE void store_pixels(const V (&pixels)[kPixels], int64_t count, std::byte* output,
                             int64_t pixel_bytes) {
  if (count >= kLanes) {
    NYBBLE_UNROLLED
    for (int p = 0; p < kPixels; ++p) store(pixels[p], output + p * pixel_bytes);
  } else {
    NYBBLE_UNROLLED
    for (int p = 0; p < kPixels; ++p)
      hn::StoreN(pixels[p], hn::DFromV<V>(), reinterpret_cast<hn::TFromV<V>*>(output + p * pixel_bytes),
                 count);
  }
}

template <int kSize, int kStride>
struct FilterTiles {
  template <int kPixels>
  struct Tiles {
    static void run(int64_t first, int64_t end, const PlaneFilter& given) {
      const PlaneFilter filter = given;  // The stores might alias the original.
      for (int64_t row = 0; row < filter.rows; ++row) {
        for (int64_t column = first; column < end; column += kPixels) {
          const std::byte* plane = filter.planes + column * kStride * kVectorBytes;
          std::byte* output = filter.output + (row * filter.columns + column) * filter.pixel_bytes;
          for (int64_t c = 0; c < filter.channels; c += kLanes, plane += filter.plane_bytes) {
            Floats sums[kPixels];
            add_taps(sums, plane, filter.input_rows + row * kStride,
                     filter.weights + c * (1 + kSize * kSize));
            finish(sums, filter, c, output);
          }
        }
      }
    }

    static HWY_INLINE void add_taps(Floats (&sums)[kPixels], const std::byte* plane, const int64_t* rows,
                                    const float* weights) {
      NYBBLE_UNROLLED
      for (int p = 0; p < kPixels; ++p) sums[p] = load<float>(weights);
      _Pragma("GCC unroll 1") for (int y = 0; y < kSize; ++y) {
        const std::byte* input = plane + rows[y];
        Floats taps[kSize];
        NYBBLE_UNROLLED
        for (int t = 0; t < kSize; ++t) taps[t] = load<float>(weights += kLanes);
        NYBBLE_UNROLLED
        for (int i = 0; i < (kPixels - 1) * kStride + kSize; ++i) {
          const Floats x = load<float>(input + i * kVectorBytes);
          NYBBLE_UNROLLED
          for (int t = 0; t < kSize; ++t) {
            const int p = (i - t) / kStride;
            if (i >= t && (i - t) % kStride == 0 && p < kPixels) sums[p] = hn::MulAdd(x, taps[t], sums[p]);
          }
        }
      }
    }

    static HWY_INLINE void finish(Floats (&sums)[kPixels], const PlaneFilter& filter, int64_t c,
                                  std::byte* output) {
      if (filter.finish.kind == LinkFinish::Kind::Requantize) {
        constexpr hn::Rebind<uint8_t, Full<float>> kBytes;
        hn::Vec<decltype(kBytes)> bytes[kPixels];
        NYBBLE_UNROLLED
        for (int p = 0; p < kPixels; ++p) {
          const Ints level = hn::Add(nearest(clamped_level(sums[p], filter.finish, c)),
                                     hn::Set(kI32, filter.finish.zero_point));
          bytes[p] = hn::TruncateTo(kBytes, hn::BitCast(Full<uint32_t>(), level));
        }
        return store_pixels(bytes, filter.channels - c, output + c, filter.pixel_bytes);
      }
      with_activation(filter.finish, [&](const auto& activate) NYBBLE_LAMBDA {
        NYBBLE_UNROLLED
        for (int p = 0; p < kPixels; ++p) sums[p] = activate(sums[p]);
      });
      store_pixels(sums, filter.channels - c, output + c * kLaneBytes, filter.pixel_bytes);
      if (filter.totals == nullptr) return;
      NYBBLE_UNROLLED
      for (int p = 1; p < kPixels; ++p) sums[0] = hn::Add(sums[0], sums[p]);
      store(hn::Add(sums[0], load<float>(filter.totals + c)), filter.totals + c);
    }
  };

  static void run(const PlaneFilter& filter) { for_both_sizes<Tiles, 8>(filter.columns, filter); }
};

inline FilterKernel filter_kernel(int64_t size, int64_t stride) {
  if (size == 3) return stride == 1 ? FilterTiles<3, 1>::run : FilterTiles<3, 2>::run;
  return stride == 1 ? FilterTiles<5, 1>::run : FilterTiles<5, 2>::run;
}

// Without their signs, floats are ordered as their bits are, with NaN last.
inline void pool_planes(const PlaneFilter& given) {
  const PlaneFilter filter = given;
  for (int64_t row = 0; row < filter.rows; ++row) {
    const int64_t* rows = filter.input_rows + 2 * row;
    const std::byte* plane = filter.planes;
    for (int64_t c = 0; c < filter.channels; c += kLanes, plane += filter.plane_bytes) {
      const std::byte *top = plane + rows[0], *middle = plane + rows[1], *bottom = plane + rows[2];
      const auto peak_at = [&](int64_t x) NYBBLE_LAMBDA {
        const auto size = [&](const std::byte* line) NYBBLE_LAMBDA {
          return hn::BitCast(kI32, hn::Abs(load<float>(line + x * kVectorBytes)));
        };
        return hn::Max(hn::Max(size(top), size(middle)), size(bottom));
      };
      std::byte* output = filter.output + row * filter.columns * filter.pixel_bytes + c * kLaneBytes;
      Ints left = peak_at(0);
      for (int64_t x = 0; x < filter.columns; ++x, output += filter.pixel_bytes) {
        const Ints right = peak_at(2 * x + 2);
        const Ints peak = hn::Max(hn::Max(left, peak_at(2 * x + 1)), right);
        store_up_to(hn::BitCast(kF32, peak), reinterpret_cast<float*>(output), filter.channels - c);
        left = right;
      }
    }
  }
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
