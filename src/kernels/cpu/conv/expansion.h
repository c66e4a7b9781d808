// The first link of a chain. A Form is as in register_tile.h, whose tiles do so much before and after their
// loop that it would show at these depths.
#pragma once

#include "kernels/cpu/elementwise/math.h"
#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Calls Tiles<n>::run(first, end, arguments) on the runs of tiles, of two sizes, that cover `count`.
template <template <int> class Tiles, int kMost, class Arguments>
HWY_INLINE void for_both_sizes(int64_t count, const Arguments& arguments) {
  static constexpr auto kRuns = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&Tiles<kIndex + 1>::run...};
  }(std::make_integer_sequence<int, kMost>());
  const int64_t tiles = (count + kMost - 1) / kMost, size = count / tiles, split = count % tiles * (size + 1);
  if (split > 0) kRuns[size](0, split, arguments);
  kRuns[size - 1](split, count, arguments);
}

// Calls body(activate), so that the choice is made outside its loops.
template <class Body>
HWY_INLINE void with_activation(const LinkFinish& finish, const Body& body) {
  if (finish.kind == LinkFinish::Kind::Clamp) {
    const Floats low = splat(finish.low), high = splat(finish.high);
    body([&](Floats x) NYBBLE_LAMBDA { return at_most(at_least(x, low), high); });
  } else if (finish.kind == LinkFinish::Kind::HardSwish) {
    body([](Floats x) NYBBLE_LAMBDA { return hard_swish(x); });
  } else {
    body([](Floats x) NYBBLE_LAMBDA { return silu(x); });
  }
}

// It is yet to be rounded.
HWY_INLINE Floats clamped_level(Floats sum, const LinkFinish& finish, int64_t column) {
  const Floats level =
      hn::MulAdd(sum, load<float>(finish.scales + column), load<float>(finish.biases + column));
  return at_most(at_least(level, splat(finish.low)), splat(finish.high));
}

template <class Form, int kVectors>
struct ExpansionTiles {
  using Lane = typename Form::Lane;

  template <int kRows>
  struct Tiles {
    using Sums = Vector<Lane>[kRows][kVectors];

    static void run(int64_t first, int64_t end, const Expansion& given) {
      const Expansion with = given;  // The stores might alias the original.
      const std::byte* prefetch = with.prefetch + first / kRows * with.runs * with.steps * with.prefetch_step;
      for (; first < end; first += kRows) {
        Sums sums;
        NYBBLE_UNROLLED
        for (int i = 0; i < kRows * kVectors; ++i)
          sums[i / kVectors][i % kVectors] =
              load<Lane>(static_cast<const Lane*>(with.start) + i % kVectors * kLanes);
        with.prefetch_step > 0 ? add_steps<true>(sums, with, first, prefetch)
                               : add_steps<false>(sums, with, first, prefetch);
        const auto store_all = [&](const auto& finished) NYBBLE_LAMBDA {
          NYBBLE_UNROLLED
          for (int v = 0; v < kVectors; ++v) {
            NYBBLE_UNROLLED
            for (int r = 0; r < kRows; ++r)
              store(finished(sums[r][v], v), with.planes + v * with.plane_bytes + with.places[first + r]);
          }
        };
        if constexpr (std::is_same_v<Lane, float>) {
          with_activation(given.finish, [&](const auto& activate) NYBBLE_LAMBDA {
            store_all([&](Floats sum, int /*vector*/) NYBBLE_LAMBDA { return activate(sum); });
          });
        } else {
          store_all([&](Ints sum, int vector) NYBBLE_LAMBDA {
            return hn::Round(clamped_level(hn::ConvertTo(kF32, sum), with.finish, vector * kLanes));
          });
        }
      }
    }

    template <bool kPrefetches>
    static HWY_INLINE void add_steps(Sums& sums, const Expansion& with, int64_t first,
                                     const std::byte*& prefetch) {
      const std::byte* rows[kRows];
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) rows[r] = with.inputs[first + r];
      const std::byte* weights = with.weights;
      int64_t start = 0, runs = with.runs;
      do {
        int64_t offset = start;
        do {
          Vector<Lane> columns[kVectors];
          NYBBLE_UNROLLED
          for (int v = 0; v < kVectors; ++v, weights += kVectorBytes) columns[v] = load<Lane>(weights);
          if constexpr (kPrefetches) prefetch_far(prefetch += with.prefetch_step);
          NYBBLE_UNROLLED
          for (int r = 0; r < kRows; ++r) {
            const Vector<Lane> input = broadcast<Lane>(rows[r] + offset);
            NYBBLE_UNROLLED
            for (int v = 0; v < kVectors; ++v) sums[r][v] = Form::add_gemm(sums[r][v], input, columns[v]);
          }
          offset += kLaneBytes;
        } while (offset != start + with.steps * kLaneBytes);
        start += with.run_bytes;
      } while (--runs != 0);
    }
  };
};

template <class Form, int kVectors = kPanelVectors>
void expand(const Expansion& expansion) {
  if constexpr (kVectors > 1) {
    if (expansion.vectors < kVectors) return expand<Form, kVectors - 1>(expansion);
  }
  for_both_sizes<ExpansionTiles<Form, kVectors>::template Tiles, tile_rows_for(kVectors)>(expansion.pixels,
                                                                                          expansion);
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
