// Reading a GroupPanel.
#pragma once

#include "kernels/cpu/gemm/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

constexpr int64_t kGroupColumns = kGroupPanelVectors * kLanes;
constexpr int64_t kGroupStepBytes = kGroupPanelVectors * kVectorBytes;

HWY_INLINE int64_t scales_bytes(const GroupPanel& panel) {
  return kGroupStepBytes >> (panel.half_scales ? 1 : 0);
}

HWY_INLINE Floats load_scales(const GroupPanel& panel, const std::byte* scales, int vector) {
  if (!panel.half_scales) return load<float>(scales + vector * kVectorBytes);
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(scales) + vector * kLanes;
  return hn::PromoteTo(kF32, hn::LoadU(hn::Rebind<hwy::float16_t, Full<float>>(), halves));
}

HWY_INLINE Ints byte_zero_points(const GroupPanel& panel, int64_t group, int vector) {
  const uint8_t* bytes =
      static_cast<const uint8_t*>(panel.zero_points) + group * kGroupColumns + vector * kLanes;
  return hn::PromoteTo(kI32, hn::LoadU(hn::FixedTag<uint8_t, kLanes>(), bytes));
}

HWY_INLINE void prefetch_lines(const std::byte*& next, int64_t lines) {
  for (int64_t i = 0; i < lines; ++i, next += 64) prefetch_far(next);
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
