// Products on Arm's smmla, which multiplies two rows by two columns over eight bytes. Its sums are a *square*
// of four lanes. The weights keep their usual layout, and two steps of them are interleaved in the registers.
#pragma once

#include <span>

#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

HWY_INLINE Ints add_square(Ints sums, Ints rows, Ints columns) {
  asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(rows.raw), "w"(columns.raw));
  return sums;
}

// A vector of columns in each of two rows.
struct Squares {
  Ints left, right;

  // It is its own inverse: from two rows, or back to them.
  static HWY_INLINE Squares swapping(Ints a, Ints b) {
    return {hn::ConcatLowerLower(kI32, b, a), hn::ConcatUpperUpper(kI32, b, a)};
  }
  // The operand for the columns of two steps.
  static HWY_INLINE Squares of_steps(Ints first, Ints second) {
    return {hn::InterleaveLower(kI32, first, second), hn::InterleaveUpper(kI32, first, second)};
  }

  HWY_INLINE void add(Ints rows, const Squares& columns) {
    left = add_square(left, rows, columns.left);
    right = add_square(right, rows, columns.right);
  }
};

// Eight bytes of each.
HWY_INLINE Ints load_two_rows(const std::byte* upper, const std::byte* lower) {
  const auto half = [](const std::byte* row)
                        NYBBLE_LAMBDA { return vld1_s8(reinterpret_cast<const int8_t*>(row)); };
  return Ints(vreinterpretq_s32_s8(vcombine_s8(half(upper), half(lower))));
}

template <class Form, int kVectors>
struct SquareTiles {
  static constexpr int kMostRows = kVectors > 2 ? 6 : 8;

  template <int kRows>
  struct Tile {
    static constexpr int kPairs = (kRows + 1) / 2;
    static constexpr int lower_of(int pair) { return std::min(2 * pair + 1, kRows - 1); }

    template <bool kHasSecond>
    static HWY_INLINE void add_steps(Squares (&squares)[kPairs][kVectors], const std::byte* const* rows,
                                     int64_t offset, const std::byte* weights, int64_t weight_step) {
      Ints inputs[kPairs];
      NYBBLE_UNROLLED
      for (int p = 0; p < kPairs; ++p) {
        const std::byte *upper = rows[2 * p] + offset, *lower = rows[lower_of(p)] + offset;
        inputs[p] = kHasSecond
                        ? load_two_rows(upper, lower)
                        : hn::ConcatLowerLower(kI32, broadcast<int32_t>(lower), broadcast<int32_t>(upper));
      }
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        const std::byte* first = weights + v * kVectorBytes;
        const Squares columns = Squares::of_steps(
            load<int32_t>(first), kHasSecond ? load<int32_t>(first + weight_step) : hn::Zero(kI32));
        NYBBLE_UNROLLED
        for (int p = 0; p < kPairs; ++p) squares[p][v].add(inputs[p], columns);
        asm volatile("" ::: "memory");  // Loading further weights early would spill the sums.
      }
    }

    static void run(int64_t first, const PanelGemm& product, const std::byte*& prefetch) {
      if constexpr (kRows == 1)
        return PanelTiles<Form, kVectors>::template Tile<1>::run(first, product, prefetch);
      Ints sums[kRows][kVectors];
      Squares squares[kPairs][kVectors];
      const std::byte* rows[kRows];
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) rows[r] = product.rows[first + r];
      start_sums<int32_t>(sums, product, first);
      NYBBLE_UNROLLED
      for (int i = 0; i < kPairs * kVectors; ++i) {
        const int p = i / kVectors, v = i % kVectors;
        squares[p][v] = Squares::swapping(sums[2 * p][v], sums[lower_of(p)][v]);
      }
      const std::byte* weights = product.weights;
      const int64_t weight_step = product.weight_step;
      for (const Segment& segment : std::span(product.segments, product.segment_count)) {
        int64_t offset = segment.offset;
        for (const int64_t end = offset + segment.steps / 2 * 2 * kLaneBytes; offset != end;
             offset += 2 * kLaneBytes)
          add_steps<true>(squares, rows, offset, std::exchange(weights, weights + 2 * weight_step),
                          weight_step);
        if (segment.steps % 2 != 0)
          add_steps<false>(squares, rows, offset, std::exchange(weights, weights + weight_step), weight_step);
      }
      NYBBLE_UNROLLED
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int r = i / kVectors, v = i % kVectors;
        const Squares both = Squares::swapping(squares[r / 2][v].left, squares[r / 2][v].right);
        sums[r][v] = r % 2 == 0 ? both.left : both.right;
      }
      store_sums<Form>(sums, product, first);
    }
  };
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
