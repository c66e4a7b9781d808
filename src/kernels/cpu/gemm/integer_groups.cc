// Packed weights by input that is quantized to int8 in blocks.
#include "kernels/cpu/gemm/dot.h"
#include "kernels/cpu/gemm/group_panel.h"

#ifdef NYBBLE_AMX
#include "kernels/cpu/gemm/amx_groups.h"
#elif defined(NYBBLE_NEON_I8MM)
#include "kernels/cpu/gemm/i8mm.h"
#endif

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int kTileRows = kHas32Registers ? 8 : 4;

// Without a byte dot product, a block's 4-bit sums are kept in int16. Each half of a lane then gets 16
// products of at most 15 * 127, so neither the multiplication nor the additions can overflow. With one, the
// limit keeps a block's input sum within int16.
constexpr int64_t kLargestBlock = kHasByteDot ? 256 : 32;
constexpr int64_t kUsualBlock = 32;

HWY_INLINE Ints add_halves(Ints sums, Vector<int16_t> halves) {
  return hn::Add(sums, pair_dot(hn::BitCast(kI32, halves), hn::Set(kI32, 0x10001)));
}

template <int kBits>
HWY_INLINE Ints add_products(Ints sums, Ints weights, Ints input) {
  if constexpr (kHasByteDot) return add_byte_dot(sums, weights, input);
  const auto w = hn::BitCast(Full<int8_t>(), weights);
  const auto x = hn::BitCast(Full<int8_t>(), input);
  if constexpr (kBits == 4) return add_byte_pairs(sums, weights, input);
  // With the weights' signs moved to the input, a pair is at most 2 * 128 * 127 and cannot saturate.
  return pinned(add_halves(sums, hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, hn::Abs(w)),
                                                            hn::IfNegativeThenNegOrUndefIfZero(w, x))));
}

void prepare(const InputRow& row, std::byte* output, InputBlock* blocks, int64_t blocks_stride) {
  const auto [values, count, padded_count, block_size, bits] = row;
  const auto at = [&](int64_t i) NYBBLE_LAMBDA {
    return i < count ? load_up_to(kF32, values + i, count - i) : splat(0);
  };
  for (int64_t first = 0; first < padded_count; first += block_size, blocks += blocks_stride) {
    // As integers, magnitudes keep their order and a NaN is the largest, so that it reaches the scale.
    Ints magnitudes = hn::Zero(kI32);
    for (int64_t i = first; i < first + block_size; i += kLanes)
      magnitudes = hn::Max(magnitudes, hn::BitCast(kI32, hn::Abs(at(i))));
    const Floats largest = hn::BitCast(kF32, hn::MaxOfLanes(kI32, magnitudes));
    const float size = hn::GetLane(largest);
    const Floats factor = splat(size > 1e-36F ? 127 / size : 0);
    Ints sum = hn::Zero(kI32);
    for (int64_t i = first; i < first + block_size; i += kLanes) {
      const Ints levels = nearest(hn::Mul(at(i), factor));
      sum = hn::Sub(sum, levels);
      store(hn::DemoteTo(hn::FixedTag<int8_t, kLanes>(), levels), output + i);
    }
    *blocks = {.scale = size / 127, .negated_sum = hn::ReduceSum(kI32, sum)};
  }
}

template <int kBits>
struct GroupTiles {
  static constexpr bool kShortSums = kBits == 4 && !kHasByteDot;
  // Subtracted from each weight, where they must be signed.
  static constexpr int kCentre = kBits == 8 && (kDotIsSigned || !kHasByteDot) ? 128 : 0;

  template <int kRows>
  struct Tile {
    using Sums = Ints[kRows][kGroupPanelVectors];

    static HWY_INLINE void add_step(Sums& sums, const std::byte* data, const std::byte* input,
                                    int64_t stride) {
      NYBBLE_UNROLLED
      for (int half = 0; half < 8 / kBits; ++half) {
        Ints weights[kGroupPanelVectors];
        NYBBLE_UNROLLED
        for (int v = 0; v < kGroupPanelVectors; ++v) {
          weights[v] = load<int32_t>(data + v * kVectorBytes);
          if (half == 1) weights[v] = hn::ShiftRight<4>(weights[v]);
          if (kBits == 4) weights[v] = hn::And(weights[v], hn::Set(kI32, 0x0F0F0F0F));
          if (kCentre != 0) weights[v] = hn::Xor(weights[v], hn::BitCast(kI32, hn::Set(kU8, kCentre)));
        }
        NYBBLE_UNROLLED
        for (int r = 0; r < kRows; ++r) {
          const Ints levels = broadcast<int32_t>(input + r * stride + half * kLaneBytes);
          NYBBLE_UNROLLED
          for (int v = 0; v < kGroupPanelVectors; ++v)
            sums[r][v] = add_products<kBits>(sums[r][v], weights[v], levels);
        }
      }
    }

    static HWY_INLINE void add_block(Sums& sums, const std::byte*& data, const std::byte*& input,
                                     int64_t stride, int64_t block_size) {
      const std::byte* end = input + block_size;
#ifdef NYBBLE_NEON_I8MM
      // A step's low and high halves are the eight bytes that smmla takes.
      if constexpr (kBits == 4 && kRows % 2 == 0) {
        constexpr int kSquares = kRows / 2 * kGroupPanelVectors;
        Squares squares[kSquares];
        NYBBLE_UNROLLED
        for (int i = 0; i < kSquares; ++i)
          squares[i] = Squares::swapping(sums[i / 2 * 2][i % 2], sums[i / 2 * 2 + 1][i % 2]);
        do {
          Squares columns[kGroupPanelVectors];
          NYBBLE_UNROLLED
          for (int v = 0; v < kGroupPanelVectors; ++v) {
            const auto both = load<uint8_t>(data + v * kVectorBytes);
            columns[v] = Squares::of_steps(hn::BitCast(kI32, hn::And(both, hn::Set(kU8, 15))),
                                           hn::BitCast(kI32, hn::ShiftRight<4>(both)));
          }
          NYBBLE_UNROLLED
          for (int i = 0; i < kSquares; ++i)
            squares[i].add(load_two_rows(input + i / 2 * 2 * stride, input + (i / 2 * 2 + 1) * stride),
                           columns[i % 2]);
          data += kGroupStepBytes;
        } while ((input += 8) != end);
        NYBBLE_UNROLLED
        for (int i = 0; i < kSquares; ++i) {
          const Squares rows = Squares::swapping(squares[i].left, squares[i].right);
          sums[i / 2 * 2][i % 2] = rows.left, sums[i / 2 * 2 + 1][i % 2] = rows.right;
        }
        return;
      }
#endif
      do {
        add_step(sums, data, input, stride);
        data += kGroupStepBytes;
        input += 32 / kBits;
      } while (input != end);
    }

    // Calls visit(row, vector, offset) with what the weights' zero points add to each sum of a block.
    template <class Visit>
    static HWY_INLINE void for_each_offset(const GroupPanel& panel, int64_t group, const InputBlock* blocks,
                                           const Visit& visit) {
      if (panel.zero_point_type == Stored::Nothing) {
        NYBBLE_UNROLLED
        for (int r = 0; r < kRows; ++r) {
          const Ints offset =
              kCentre != 0 ? hn::Zero(kI32) : hn::ShiftLeft<kBits - 1>(hn::Set(kI32, blocks[r].negated_sum));
          NYBBLE_UNROLLED
          for (int v = 0; v < kGroupPanelVectors; ++v) visit(r, v, offset);
        }
        return;
      }
      NYBBLE_UNROLLED
      for (int v = 0; v < kGroupPanelVectors; ++v) {
        const Ints zero_points =
            hn::BitCast(kI32, hn::Sub(hn::BitCast(kI16, byte_zero_points(panel, group, v)),
                                      hn::BitCast(kI16, hn::Set(kI32, kCentre))));
        NYBBLE_UNROLLED
        for (int r = 0; r < kRows; ++r)
          visit(r, v, pair_dot(zero_points, hn::Set(kI32, blocks[r].negated_sum)));
      }
    }

    // One row does so little for each block that loops and choices would be a third of its instructions.
    static void run(int64_t first, const GroupGemm& product, const std::byte*& next_prefetch) {
      if constexpr (kRows == 1 && kBits == 4) {
        if (product.rows == 1 && product.block_size == kUsualBlock)
          return run_blocks<true>(0, product, next_prefetch);
      }
      run_blocks<false>(first, product, next_prefetch);
    }

    template <bool kIsUsual>
    static HWY_INLINE void run_blocks(int64_t first, const GroupGemm& product,
                                      const std::byte*& next_prefetch) {
      const GroupPanel panel = product.panel;
      const std::byte* data = panel.data;
      const std::byte* prefetch = next_prefetch;
      const int64_t stride = product.input_stride, distance = prefetch - data;
      const std::byte* input = product.input + first * stride;
      const InputBlock* blocks = product.blocks + first;
      Floats totals[kRows][kGroupPanelVectors];
      NYBBLE_UNROLLED
      for (int i = 0; i < kRows * kGroupPanelVectors; ++i)
        totals[i / kGroupPanelVectors][i % kGroupPanelVectors] = splat(0);
      for (int64_t group = 0; group < panel.groups; ++group) {
        const Floats scales[kGroupPanelVectors] = {load_scales(panel, data, 0), load_scales(panel, data, 1)};
        data += scales_bytes(panel);
        const std::byte* group_end = input + panel.group_size;
        do {
          if constexpr (kIsUsual) {
            // A block, with room for its scales.
            NYBBLE_UNROLLED
            for (int64_t i = 0; i < (kUsualBlock / 8 + 1) * kGroupStepBytes; i += 64)
              prefetch_far(data + distance + i);
          } else {
            prefetch_lines(prefetch, product.prefetch_lines);
          }
          Sums sums;
          for_each_offset(panel, group, blocks, [&](int r, int v, Ints offset) NYBBLE_LAMBDA {
            sums[r][v] = kShortSums ? hn::Zero(kI32) : offset;
          });
          if constexpr (kIsUsual) {
            NYBBLE_UNROLLED
            for (int i = 0; i < kUsualBlock / 8; ++i, data += kGroupStepBytes, input += 8)
              add_step(sums, data, input, 0);
          } else {
            add_block(sums, data, input, stride, product.block_size);
          }
          // With 16 registers, this keeps the totals out of those that the loop above needs.
          if constexpr (!kHas32Registers && kRows > 2) asm volatile("" : : "r"(totals) : "memory");
          if constexpr (kShortSums) {
            for_each_offset(panel, group, blocks, [&](int r, int v, Ints offset) NYBBLE_LAMBDA {
              sums[r][v] = pinned(add_halves(offset, hn::BitCast(kI16, sums[r][v])));
            });
          }
          NYBBLE_UNROLLED
          for (int i = 0; i < kRows * kGroupPanelVectors; ++i) {
            const int r = i / kGroupPanelVectors;
            const int v = i % kGroupPanelVectors;
            const Floats scale = hn::Mul(scales[v], splat(blocks[r].scale));
            totals[r][v] = hn::MulAdd(hn::ConvertTo(kF32, sums[r][v]), scale, totals[r][v]);
          }
          blocks += product.blocks_stride;
        } while (input != group_end);
      }
      next_prefetch = prefetch;
      NYBBLE_UNROLLED
      for (int i = 0; i < kRows * kGroupPanelVectors; ++i) {
        const int r = i / kGroupPanelVectors;
        const int v = i % kGroupPanelVectors;
        store(totals[r][v], product.sums + (first + r) * product.sums_stride + v * kLanes);
      }
    }
  };
};

void multiply_in_vectors(const GroupGemm& product) {
  const std::byte* prefetch = product.prefetch;
  if (product.panel.bits == 4)
    return for_each_tile<GroupTiles<4>::Tile, kTileRows>(product.rows, product, prefetch);
  for_each_tile<GroupTiles<8>::Tile, kTileRows>(product.rows, product, prefetch);
}

#ifdef NYBBLE_AMX
constexpr int kRowsAtOnce = kTileSide;

void multiply_groups(const GroupGemm& product) {
  // Unpacking, and the sums of short blocks, cost about as much as the tiles save on 16 rows.
  const bool repays = product.block_size >= DepthBlock::kLeastBlock &&
                      (product.rows >= 2 * kTileSide || product.block_size > 32);
  const bool uses_tiles = repays && fits_signed_bytes(product.panel) && product.panel.groups > 0;
  const int64_t tiled = uses_tiles ? product.rows / kTileSide * kTileSide : 0;
  if (tiled > 0) multiply_groups_in_tiles(product, tiled);
  GroupGemm rest = product;
  rest.rows -= tiled;
  rest.input += tiled * product.input_stride;
  rest.blocks += tiled;
  rest.sums += tiled * product.sums_stride;
  multiply_in_vectors(rest);
}
#else
constexpr int kRowsAtOnce = kTileRows;
constexpr auto multiply_groups = multiply_in_vectors;
#endif

}  // namespace

constinit const PackedGemmKernels kIntegerGroups = {
    .element_size = 1,
    .largest_block = kLargestBlock,
    .tile_rows = kRowsAtOnce,

    .prepare = prepare,
    .multiply = multiply_groups,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
