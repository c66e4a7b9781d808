#include <bit>

#include "kernels/cpu/gemm/clipped_kernels.h"
#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

using Bytes = Vector<uint8_t>;
using Weights = Vector<int8_t>;
using Shorts = Vector<int16_t>;

constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int64_t kMaskBytes = 64;  // Whose comparisons fill an integer.

void stage(const InputRuns& input, uint8_t /*flip*/, std::byte* output) {
  for (int64_t run = 0; run < input.runs; ++run)
    std::memcpy(output + run * input.count, input.first + run * input.stride, input.count);
}

HWY_INLINE Shorts pair_sums(Bytes input, Weights weights) {
  return hn::SatWidenMulPairwiseAdd(kI16, input, weights);
}

int32_t joined_span(const std::byte* panel, int64_t steps, int64_t vectors) {
  const Bytes ones = hn::Set(kU8, 1);
  const Weights zero = hn::Zero(Full<int8_t>());
  Shorts heaviest = hn::Set(kI16, 1);
  for (; steps > 0; steps -= 2, panel += 2 * vectors * kVectorBytes) {
    for (int64_t v = 0; v < vectors; ++v) {
      const Weights a = load<int8_t>(panel + v * kVectorBytes);
      const Weights b = steps > 1 ? load<int8_t>(panel + (vectors + v) * kVectorBytes) : zero;
      const Shorts above = hn::Add(pair_sums(ones, hn::Max(a, zero)), pair_sums(ones, hn::Max(b, zero)));
      const Shorts below = hn::Add(pair_sums(ones, hn::Min(a, zero)), pair_sums(ones, hn::Min(b, zero)));
      heaviest = hn::Max(heaviest, hn::Max(above, hn::Neg(below)));
    }
  }
  return std::min(INT16_MAX / hn::ReduceMax(kI16, heaviest), UINT8_MAX);
}

int64_t clip(const ByteRows& input, const InputWindow& window, std::byte* clipped, Excess* excesses) {
  const auto* from = reinterpret_cast<const uint8_t*>(input.first);
  const int32_t lowest = window.low, highest = window.low + window.span;
  const uint8_t mask = window.flip;
  const Bytes flip = hn::Set(kU8, mask), low = hn::Set(kU8, lowest), high = hn::Set(kU8, highest);
  const auto clip_vector = [&](int64_t i, int64_t count) NYBBLE_LAMBDA -> uint64_t {
    const Bytes x = hn::Xor(load_up_to(kU8, from + i, count), flip);
    const Bytes inside = hn::Min(hn::Max(x, low), high);
    store_up_to(hn::Sub(inside, low), reinterpret_cast<uint8_t*>(clipped) + i, count);
    const uint64_t present = UINT64_MAX >> (kMaskBytes - std::min(count, kVectorBytes));
    return ~hn::BitsFromMask(kU8, hn::Eq(x, inside)) & present;
  };

  // At first each excess holds only its position.
  Excess* next = excesses;
  for_each_vector<kMaskBytes>(input.count * input.depth, [&](int64_t i, int64_t count) NYBBLE_LAMBDA {
    uint64_t outside = clip_vector(i, count);
    for (int64_t done = kVectorBytes; done < count; done += kVectorBytes)
      outside |= clip_vector(i + done, count - done) << done;
    do {  // The first two take no branch, which would often be mispredicted.
      NYBBLE_UNROLLED
      for (int n = 0; n < 2; ++n, outside &= outside - 1) {
        const uint32_t position = i + std::countr_zero(outside);
        std::memcpy(next, &position, sizeof position);
        next += outside != 0;
      }
    } while (outside != 0);
  });
  const uint32_t depth = input.depth;
  for (Excess* excess = excesses; excess != next; ++excess) {
    uint32_t position = 0;
    std::memcpy(&position, excess, sizeof position);
    const int32_t x = from[position] ^ mask;
    *excess = {static_cast<uint16_t>(position / depth), static_cast<uint16_t>(position % depth),
               static_cast<int16_t>(x - std::clamp(x, lowest, highest))};
  }
  return next - excesses;
}

// The next two are in assembly, since GCC would take more registers for products than a tile can spare.

HWY_INLINE void add_step(Ints& sums, Ints input, Weights weights, const Shorts& ones) {
  Ints products;
  asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
      : "+v"(sums.raw), "=&v"(products.raw)
      : "v"(input.raw), "v"(weights.raw), "v"(ones.raw));
}

HWY_INLINE void add_two_steps(Ints& sums, Ints input, Ints next_input, Weights weights, Weights next_weights,
                              const Shorts& ones) {
  Ints products, next_products;
  asm("vpmaddubsw %5, %3, %1; vpmaddubsw %6, %4, %2; vpaddw %2, %1, %1; vpmaddwd %7, %1, %1; vpaddd %1, %0, "
      "%0"
      : "+v"(sums.raw), "=&v"(products.raw), "=&v"(next_products.raw)
      : "v"(input.raw), "v"(next_input.raw), "v"(weights.raw), "v"(next_weights.raw), "m"(ones.raw));
}

// Does the rows from `row` in tiles of kRows, and what is left over in a smaller one.
template <int kVectors, int kRows = ClippedKernels::kTileRows>
void multiply_panel(const ClippedStrip& strip, int64_t column, int64_t row, const std::byte*& next_prefetch) {
  const auto [first, count, depth] = strip.rows;
  const int64_t joined = strip.joins_steps ? depth - depth % (2 * kLaneBytes) : 0;
  const int64_t stride = strip.columns, prefetch_step = strip.prefetch_step;
  const std::byte* panel = strip.weights + column * depth;
  const std::byte* prefetch = next_prefetch;
  const Shorts ones = hn::Set(kI16, 1);
  int32_t starts[kVectors * kLanes];
  NYBBLE_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    store(hn::Mul(load<int32_t>(strip.unit_offsets + column + v * kLanes), hn::Set(kI32, strip.zero_point)),
          starts + v * kLanes);
  }
  for (int32_t* output = strip.sums + row * stride + column; row + kRows <= count; row += kRows) {
    Ints sums[kRows][kVectors];
    NYBBLE_UNROLLED
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = load<int32_t>(starts + i % kVectors * kLanes);
    const std::byte* input = first + row * depth;
    const std::byte* weights = panel;
    const std::byte* end = input + depth;
    for (const std::byte* joined_end = input + joined; input != joined_end; input += 2 * kLaneBytes) {
      Weights columns[2 * kVectors];
      NYBBLE_UNROLLED
      for (int v = 0; v < 2 * kVectors; ++v, weights += kVectorBytes) columns[v] = load<int8_t>(weights);
      prefetch_far(prefetch);
      prefetch += 2 * prefetch_step;
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Ints a = broadcast<int32_t>(input + r * depth);
        const Ints b = broadcast<int32_t>(input + r * depth + kLaneBytes);
        NYBBLE_UNROLLED
        for (int v = 0; v < kVectors; ++v)
          add_two_steps(sums[r][v], a, b, columns[v], columns[kVectors + v], ones);
      }
    }
    for (; input != end; input += kLaneBytes) {
      Weights columns[kVectors];
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v, weights += kVectorBytes) columns[v] = load<int8_t>(weights);
      prefetch_far(prefetch);
      prefetch += prefetch_step;
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Ints a = broadcast<int32_t>(input + r * depth);
        NYBBLE_UNROLLED
        for (int v = 0; v < kVectors; ++v) add_step(sums[r][v], a, columns[v], ones);
      }
    }
    NYBBLE_UNROLLED
    for (int r = 0; r < kRows; ++r, output += stride) {
      NYBBLE_UNROLLED
      for (int v = 0; v < kVectors; ++v) store(sums[r][v], output + v * kLanes);
    }
  }
  next_prefetch = prefetch;
  if constexpr (kRows > 1) {
    if (row < count) multiply_panel<kVectors, kRows - 1>(strip, column, row, next_prefetch);
  }
}

void add_excesses(const ClippedStrip& given) {
  const ClippedStrip strip = given;  // The stores below might alias the original.
  for (const Excess* excess = strip.excesses; excess != strip.excesses + strip.excess_count; ++excess) {
    const Bytes selector = hn::BitCast(kU8, hn::Set(kI32, 1 << excess->depth % kLaneBytes * 8));
    const Shorts amount = hn::Set(kI16, excess->amount);
    const auto add = [&](const std::byte* weights, int32_t* sums) NYBBLE_LAMBDA {
      const Ints products = hn::WidenMulPairwiseAdd(kI32, pair_sums(selector, load<int8_t>(weights)), amount);
      store(hn::Add(load<int32_t>(sums), products), sums);
    };
    const int64_t step_at = excess->depth / kLaneBytes * kVectorBytes;  // In a panel of one vector.
    int32_t* sums = strip.sums + (excess->row - strip.first_row) * strip.columns;
    const std::byte* panel = strip.weights;
    int64_t c = 0;
    for (; c + kPanelWidth <= strip.columns; c += kPanelWidth, panel += kPanelWidth * strip.rows.depth) {
      NYBBLE_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v)
        add(panel + kPanelVectors * step_at + v * kVectorBytes, sums + c + v * kLanes);
    }
    const int64_t vectors = (strip.columns - c) / kLanes;
    for (int64_t v = 0; v < vectors; ++v)
      add(panel + vectors * step_at + v * kVectorBytes, sums + c + v * kLanes);
  }
}

// Does the panels from `column`, of which only the last is narrower than kPanelVectors.
template <int kVectors = kPanelVectors>
void multiply_panels(const ClippedStrip& strip, int64_t column, const std::byte* prefetch) {
  for (; column + kVectors * kLanes <= strip.columns; column += kVectors * kLanes)
    multiply_panel<kVectors>(strip, column, 0, prefetch);
  if constexpr (kVectors > 1) multiply_panels<kVectors - 1>(strip, column, prefetch);
}

void multiply_strip(const ClippedStrip& strip) {
  multiply_panels(strip, 0, strip.prefetch);
  add_excesses(strip);
}

void widen(const std::byte* panel, int64_t steps, int64_t vectors, std::byte* output) {
  const Bytes order = hn::Dup128VecFromValues(kU8, 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
  for (; steps > 0; --steps, output += vectors * kVectorBytes) {
    for (int64_t v = 0; v < vectors; ++v, panel += kVectorBytes, output += kVectorBytes) {
      const Shorts both = hn::BitCast(kI16, hn::TableLookupBytes(load<uint8_t>(panel), order));
      store(hn::ShiftRight<8>(hn::ShiftLeft<8>(both)), output);
      store(hn::ShiftRight<8>(both), output + vectors * kVectorBytes);
    }
  }
}

}  // namespace

constinit const ClippedKernels kClippedGemm = {
    .byte_lanes = {.lanes = kLanes,
                   .panel_vectors = kPanelVectors,
                   .tile_rows = ClippedKernels::kTileRows,
                   .lane_depth = kLaneBytes,
                   .stage = stage},
    .joined_span = joined_span,
    .clip = clip,
    .multiply = multiply_strip,
    .widen = widen,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
