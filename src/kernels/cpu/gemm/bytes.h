// The last step of requantizing.
#pragma once

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// Packing works within 16-byte blocks, which leaves wider vectors' groups of four bytes in this order.
constexpr auto kPackedOrder = [] {
  std::array<int32_t, kLanes> order{};
  for (int i = 0; i < kLanes; ++i) order[i] = i % (kLanes / 4) * 4 + i / (kLanes / 4);
  return order;
}();

// Rounds levels that int32 holds, and gives them as they are stored.
template <int kVectors>
HWY_INLINE auto to_bytes(const Floats (&levels)[kVectors], const Finishing& with) {
  const auto pair = [&](int first, int second) NYBBLE_LAMBDA {
    return hn::SaturatedAdd(hn::ReorderDemote2To(kI16, nearest(levels[first]), nearest(levels[second])),
                            hn::Set(kI16, static_cast<int16_t>(with.zero_point)));
  };
  const auto low = pair(0, 1 % kVectors);
  Ints packed = hn::BitCast(kI32, hn::ReorderDemote2To(kU8, low, kVectors == 4 ? pair(2, 3) : low));
  if constexpr (kLanes > 4)
    packed = hn::TableLookupLanes(packed, hn::SetTableIndices(kI32, kPackedOrder.data()));
  constexpr hn::FixedTag<uint8_t, kVectors * kLanes> kTag;
  const auto bytes = hn::ResizeBitCast(kTag, packed);
  return hn::Xor(hn::Clamp(bytes, hn::Set(kTag, with.low_byte), hn::Set(kTag, with.high_byte)),
                 hn::Set(kTag, with.flip));
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
