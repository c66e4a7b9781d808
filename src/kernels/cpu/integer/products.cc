// Without a byte dot product, operands are widened to int16: the shortcut through vpmaddubsw saturates.
#include "kernels/cpu/integer/dot.h"
#include "kernels/cpu/simd/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

struct IntegerForm {
  using Lane = int32_t;
  static HWY_INLINE Ints add_product(Ints sums, Ints input, Ints weights) {
    return kHasByteDot ? add_byte_dot(sums, input, weights) : pinned(hn::Add(sums, pair_dot(input, weights)));
  }
};

// The most input bytes that become one vector.
constexpr int64_t kStagedBytes = kHasByteDot ? kVectorBytes : kVectorBytes / 2;

// Calls body(tag, position) on vectors of bytes that cover `count`. The last may overlap the others.
template <int64_t kBytes = kStagedBytes, class Body>
HWY_INLINE void cover(int64_t count, const Body& body) {
  if (count >= kBytes) {
    for (int64_t i = 0; i < count; i += kBytes)
      body(hn::FixedTag<uint8_t, kBytes>(), std::min(i, count - kBytes));
  } else if constexpr (kBytes > 1) {
    cover<(kBytes > 16 ? 16 : kBytes > 4 ? 4 : 1)>(count, body);
  }
}

template <class D>
HWY_INLINE auto load_staged(D tag, const std::byte* address, uint8_t flip) {
  const auto bytes = hn::Xor(hn::LoadU(tag, reinterpret_cast<const uint8_t*>(address)), hn::Set(tag, flip));
  if constexpr (kHasByteDot) {
    return bytes;
  } else {
    return hn::PromoteTo(hn::Rebind<uint16_t, D>(), bytes);
  }
}

using Staged = std::conditional_t<kHasByteDot, uint8_t, uint16_t>;

void stage(const InputRuns& input, uint8_t flip, std::byte* output) {
  const auto [first, runs, stride, count] = input;
  for (int64_t run = 0; run < runs; ++run) {
    const std::byte* from = first + run * stride;
    Staged* to = reinterpret_cast<Staged*>(output) + run * count;
    cover(count, [&](auto tag, int64_t i) NYBBLE_LAMBDA { store(load_staged(tag, from + i, flip), to + i); });
  }
}

void stack(const std::byte* const* rows, int64_t count, uint8_t flip, std::byte* output) {
  std::array<const std::byte*, kHasByteDot ? 4 : 2> from;
  std::copy_n(rows, from.size(), from.begin());
  cover(count, [&]<class D>(D tag, int64_t i) NYBBLE_LAMBDA {
    const auto row = [&](int r) NYBBLE_LAMBDA { return load_staged(tag, from[r] + i, flip); };
    auto* to = reinterpret_cast<Staged*>(output + i * kLaneBytes);
    if constexpr (kHasByteDot) {
      hn::StoreInterleaved4(row(0), row(1), row(2), row(3), hn::Rebind<Staged, D>(), to);
    } else {
      hn::StoreInterleaved2(row(0), row(1), hn::Rebind<Staged, D>(), to);
    }
  });
}

void widen(const std::byte* weights, int64_t count, std::byte* output) {
  constexpr hn::Rebind<int8_t, Full<int16_t>> kHalf;
  for (int64_t i = 0; i < count; i += 2 * kLanes)
    store(hn::PromoteTo(kI16, hn::LoadU(kHalf, reinterpret_cast<const int8_t*>(weights) + i)),
          output + 2 * i);
}

void offset_rows(const int32_t* offsets, const int32_t* zero_points, const int32_t* row_sums, int64_t rows,
                 int64_t columns, int32_t* start) {
  for (int64_t r = 0; r < rows; ++r) {
    int32_t* row = start + r * columns;
    const Ints row_sum = hn::Set(kI32, row_sums[r * kLanes]);
    for (int64_t c = 0; c < columns; c += kLanes)
      store(hn::NegMulAdd(load<int32_t>(zero_points + c), row_sum, load<int32_t>(offsets + c)), row + c);
  }
}

}  // namespace

constinit const ProductKernels kIntegerProducts = {
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .tile_rows = tile_rows_for(kPanelVectors),
    .lane_depth = kHasByteDot ? 4 : 2,
    .signed_input = kDotIsSigned,
    .multiply = multiply<IntegerForm>,
    .depthwise = depthwise<IntegerForm>,
    .stage = stage,
    .stack = stack,
    .widen = kHasByteDot ? nullptr : widen,
    .offset_rows = offset_rows,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
