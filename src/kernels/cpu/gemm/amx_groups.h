// Packed weights by int8 input on AMX's tile registers. A depth block of weights is unpacked to signed bytes,
// and serves every 16 rows. Each block has its own scales, so its sums leave the tiles to be scaled.
#pragma once

#include "kernels/cpu/gemm/amx.h"
#include "kernels/cpu/gemm/group_panel.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

// With zero points, 8-bit weights would need 9.
inline bool fits_signed_bytes(const GroupPanel& panel) {
  return panel.bits == 4 || panel.zero_point_type == Stored::Nothing;
}

// One vector of a panel's columns, over part of the depth.
class DepthBlock {
 public:
  static constexpr int64_t kDepth = 1024;
  static constexpr int64_t kLeastBlock = 32;

  DepthBlock(const GroupGemm& product, int64_t first, int vector)
      : product_(product),
        first_(first),
        vector_(vector),
        blocks_(std::min(kDepth, product.panel.groups * product.panel.group_size - first) /
                product.block_size) {
    for (int64_t block = 0; block < blocks_; ++block) unpack(block);
  }

  // Adds to the sums of 16 rows. Multiplying, storing and scaling each run two blocks behind the last.
  void multiply(int64_t row, const std::byte*& prefetch, int64_t lines) {
    const int64_t block_size = product_.block_size;
    const int64_t stride = product_.input_stride;
    const int64_t blocks_stride = product_.blocks_stride;
    const int64_t blocks = blocks_;
    const std::byte* input = product_.input + row * stride + first_;
    const InputBlock* input_blocks = product_.blocks + first_ / block_size * blocks_stride + row;
    float* output = product_.sums + row * product_.sums_stride + vector_ * kLanes;
    Floats totals[kTileSide];
    NYBBLE_UNROLLED
    for (int r = 0; r < kTileSide; ++r)
      totals[r] = first_ == 0 ? splat(0) : load<float>(output + r * product_.sums_stride);

    const auto step = [&]<int kSums>(int64_t block) NYBBLE_LAMBDA {
      constexpr int kInput = kFirstInputTile + kSums % 2;
      constexpr int kWeights = kFirstWeightTile + kSums % 2;
      if (block < blocks) {
        clear_tile<kSums>();
        for (int64_t k = block * block_size; k < (block + 1) * block_size; k += kVectorBytes) {
          load_tile<kInput>(input + k, stride);
          load_tile<kWeights>(weights_[k / kLaneBytes], kVectorBytes);
          asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
        }
        prefetch_lines(prefetch, lines);
      }
      if (block >= 2 && block < blocks + 2) store_tile<(kSums + 2) % 4>(sums_[(kSums + 2) % 4], kVectorBytes);
      if (block < 4 || block >= blocks + 4) return;
      const Floats scales = load<float>(scales_[block - 4]);
      const InputBlock* of_rows = input_blocks + (block - 4) * blocks_stride;
      NYBBLE_UNROLLED
      for (int r = 0; r < kTileSide; ++r) {
        totals[r] = hn::MulAdd(hn::ConvertTo(kF32, load<int32_t>(sums_[kSums][r])),
                               hn::Mul(scales, splat(of_rows[r].scale)), totals[r]);
      }
    };
    for (int64_t block = 0; block < blocks + 4; block += 4) {
      step.template operator()<0>(block);
      step.template operator()<1>(block + 1);
      step.template operator()<2>(block + 2);
      step.template operator()<3>(block + 3);
    }
    NYBBLE_UNROLLED
    for (int r = 0; r < kTileSide; ++r) store(totals[r], output + r * product_.sums_stride);
  }

 private:
  void unpack(int64_t block) {
    const GroupPanel& panel = product_.panel;
    const int64_t k = first_ + block * product_.block_size;
    const int64_t group = k >> std::countr_zero<uint64_t>(panel.group_size);
    const auto step_at = [&](int64_t depth) {
      return panel.data + depth * panel.bits / 32 * kGroupStepBytes;
    };
    store(load_scales(panel, step_at(group * panel.group_size) + group * scales_bytes(panel), vector_),
          scales_[block]);
    const auto zero_points =
        panel.zero_point_type == Stored::Nothing
            ? hn::Set(kU8, 1 << (panel.bits - 1))
            : hn::BitCast(kU8, hn::Mul(byte_zero_points(panel, group, vector_), hn::Set(kI32, 0x01010101)));
    const std::byte* data = step_at(k) + (group + 1) * scales_bytes(panel) + vector_ * kVectorBytes;
    int64_t line = block * product_.block_size / kLaneBytes;
    const auto put = [&](Ints weights) NYBBLE_LAMBDA {
      store(hn::Sub(hn::BitCast(kU8, weights), zero_points), weights_[line++]);
    };
    for (int64_t step = 0; step < product_.block_size * panel.bits / 32; ++step, data += kGroupStepBytes) {
      const Ints lanes = load<int32_t>(data);
      if (panel.bits == 8) {
        put(lanes);
      } else {
        put(hn::And(lanes, hn::Set(kI32, 0x0F0F0F0F)));
        put(hn::And(hn::ShiftRight<4>(lanes), hn::Set(kI32, 0x0F0F0F0F)));
      }
    }
  }

  const GroupGemm product_;
  int64_t first_;
  int vector_;
  int64_t blocks_;
  alignas(64) int32_t weights_[kDepth / kLaneBytes][kLanes];
  alignas(64) float scales_[kDepth / kLeastBlock][kLanes];
  alignas(64) int32_t sums_[4][kTileSide][kLanes];
};

// Of the first `rows`, a multiple of 16. The depth is not 0, and blocks have at least DepthBlock::kLeastBlock
// values.
inline void multiply_groups_in_tiles(const GroupGemm& product, int64_t rows) {
  const GroupPanel& panel = product.panel;
  const int64_t group_bytes = scales_bytes(panel) + panel.group_size * panel.bits / 32 * kGroupStepBytes;
  const int64_t block_lines = group_bytes * product.block_size / panel.group_size / 64;
  const int64_t passes = kGroupPanelVectors * rows / kTileSide;
  TileShapes(std::min(product.block_size, kVectorBytes)).claim();
  for (int64_t first = 0; first < panel.groups * panel.group_size; first += DepthBlock::kDepth) {
    // The passes share the fetching of the next depth block, which may be the next panel's.
    const int64_t end = std::min(first + DepthBlock::kDepth, panel.groups * panel.group_size);
    const std::byte* prefetch = panel.data + end * group_bytes / panel.group_size;
    for (int vector = 0; vector < kGroupPanelVectors; ++vector) {
      DepthBlock depth_block(product, first, vector);
      for (int64_t row = 0; row < rows; row += kTileSide)
        depth_block.multiply(row, prefetch, (block_lines + passes - 1) / passes);
    }
  }
  release_tiles();
}

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
