// The register-tiled loops that float and integer products share. A Form names its Lane type and
// defines add_gemm(sums, input, weights) on vectors of it. It may define how a tile is stored.
#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

constexpr int kPanelVectors = kHas32Registers ? 4 : 2;

// Narrow panels need more rows to hide the latency of a multiplication.
constexpr int tile_rows_for(int vectors) { return vectors == kPanelVectors ? (HWY_ARCH_ARM_A64 ? 5 : 6) : 8; }

// Calls Tile<n>::run(first, arguments...) on tiles of nearly equal n <= kMost that cover `count`.
template <template <int> class Tile, int kMost, class... Arguments>
HWY_INLINE void for_each_tile(int64_t count, Arguments&... arguments) {
  static constexpr auto kTiles = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&Tile<kIndex + 1>::run...};
  }(std::make_integer_sequence<int, kMost>());
  int64_t tiles = (count + kMost - 1) / kMost;
  for (int64_t first = 0; tiles > 0; --tiles) {
    const int64_t left = count - first;
    int64_t size = kMost;
    while ((size - 1) * tiles >= left) --size;
    kTiles[size - 1](first, arguments...);
    first += size;
  }
}

template <class Lane, int kRows, int kVectors>
HWY_INLINE void start_sums(Vector<Lane> (&sums)[kRows][kVectors], const PanelGemm& product, int64_t first) {
  const auto* start = static_cast<const Lane*>(product.start);
  NYBBLE_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = start == nullptr ? hn::Zero(Full<Lane>())
                                    : load<Lane>(start + (first + r) * product.start_stride + v * kLanes);
    }
  }
}

template <class Form, int kRows, int kVectors>
HWY_INLINE void store_sums(const Vector<typename Form::Lane> (&sums)[kRows][kVectors],
                           const PanelGemm& product, int64_t first) {
  if constexpr (requires { Form::store_tile(sums, product, first); }) {
    Form::store_tile(sums, product, first);
  } else {
    const int64_t stride = product.sums_stride;
    auto* output = static_cast<Form::Lane*>(product.sums) + first * stride;
    NYBBLE_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) store(sums[r][v], output + r * stride + v * kLanes);
    }
  }
}

template <class Form, int kVectors>
struct PanelTiles {
  using Lane = typename Form::Lane;
  static constexpr int kMostRows = tile_rows_for(kVectors);

  template <int kRows>
  struct Tile {
    static void run(int64_t first, const PanelGemm& product, const std::byte*& next_prefetch) {
      Vector<Lane> sums[kRows][kVectors];
      const std::byte* rows[kRows];
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) rows[r] = product.rows[first + r];
      start_sums<Lane>(sums, product, first);
      const std::byte* weights = product.weights;
      const std::byte* prefetch = next_prefetch;
      const auto add_steps = [&](auto prefetches_each_step) NYBBLE_LAMBDA {
        const Segment* segment = product.segments;
        do {
          int64_t offset = segment->offset;
          const int64_t end = offset + segment->steps * product.row_step;
          if constexpr (!prefetches_each_step) {
            for (int64_t i = 0; i < segment->steps * product.prefetch_step; i += 64)
              prefetch_far(prefetch + i);
            prefetch += segment->steps * product.prefetch_step;
          }
          do {
            Vector<Lane> columns[kVectors];
            NYBBLE_UNROLLED
            for (int v = 0; v < kVectors; ++v) columns[v] = load<Lane>(weights + v * kVectorBytes);
            if constexpr (prefetches_each_step)
              prefetch_far(std::exchange(prefetch, prefetch + product.prefetch_step));
            NYBBLE_UNROLLED
            for (int r = 0; r < kRows; ++r) {
              const Vector<Lane> input = broadcast<Lane>(rows[r] + offset);
              NYBBLE_UNROLLED
              for (int v = 0; v < kVectors; ++v) sums[r][v] = Form::add_gemm(sums[r][v], input, columns[v]);
            }
            weights += product.weight_step;
            offset += product.row_step;
          } while (offset != end);
        } while (++segment != product.segments + product.segment_count);
      };
      // A full tile is short of instruction slots, so a few lines are better fetched before its loop.
      constexpr bool kIsFull = kVectors == kPanelVectors && kRows >= tile_rows_for(kVectors) - 1;
      if (kIsFull && std::is_same_v<Lane, float> && product.prefetch_step <= 8) {
        add_steps(std::false_type());
      } else {
        add_steps(std::true_type());
      }
      next_prefetch = prefetch;
      store_sums<Form>(sums, product, first);
    }
  };
};

// There must be at least one segment, each of at least one step, and a row step that is not 0.
template <class Form, template <class, int> class Tiles = PanelTiles, int kVectors = kPanelVectors,
          int kFewestVectors = 1>
void multiply(const PanelGemm& product) {
  if constexpr (kVectors > kFewestVectors) {
    if (product.vectors < kVectors) return multiply<Form, Tiles, kVectors - 1>(product);
  }
  const std::byte* prefetch = product.prefetch != nullptr ? product.prefetch : product.weights;
  for_each_tile<Tiles<Form, kVectors>::template Tile, Tiles<Form, kVectors>::kMostRows>(product.row_count,
                                                                                        product, prefetch);
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
