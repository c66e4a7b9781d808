// Products on AMX's tile registers: two tiles of input rows by two of weights, into four of sums.
#pragma once

#include <span>

#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {

constexpr int64_t kTileSide = MatrixUnit::kSide;
constexpr int kFirstInputTile = 4;
constexpr int kFirstWeightTile = 6;

// In assembly, because GCC's intrinsics do not tell the optimiser that they touch memory.
template <int kTile>
HWY_INLINE void load_tile(const void* first, int64_t row_bytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(row_bytes), "i"(kTile) : "memory");
}

template <int kTile>
HWY_INLINE void store_tile(void* first, int64_t row_bytes) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(first), "r"(row_bytes), "i"(kTile) : "memory");
}

template <int kSums, int kInput, int kWeights, bool kIsBfloat = false>
HWY_INLINE void add_tile_product() {
  if constexpr (kIsBfloat) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
  }
}

template <int kTile>
HWY_INLINE void clear_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

// For products that take `depth` bytes of each input row at a time.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};

  constexpr explicit TileShapes(int64_t depth) {
    row_bytes[kFirstInputTile] = row_bytes[kFirstInputTile + 1] = depth;
    rows[kFirstWeightTile] = rows[kFirstWeightTile + 1] = depth / kLaneBytes;
  }

  void claim() const { asm volatile("ldtilecfg %0" : : "m"(*this)); }
};

inline void claim_tiles() {
  static constexpr TileShapes kWhole(kVectorBytes);
  kWhole.claim();
}

inline void release_tiles() { asm volatile("tilerelease"); }

template <int kDown, int kAcross, bool kIsBfloat = false>
struct TileBlock {
  // Calls visit<tile of sums>(row, column).
  template <class Visit>
  static HWY_INLINE void for_each(const Visit& visit) {
    visit.template operator()<0>(0, 0);
    if constexpr (kAcross == 2) visit.template operator()<1>(0, kTileSide);
    if constexpr (kDown == 2) visit.template operator()<2>(kTileSide, 0);
    if constexpr (kAcross == 2 && kDown == 2) visit.template operator()<3>(kTileSide, kTileSide);
  }

  static void run(const PanelGemm& product, int64_t row_bytes, int64_t row, int64_t column,
                  const std::byte*& prefetch) {
    for_each([&]<int kSums>(int64_t r, int64_t c) NYBBLE_LAMBDA {
      if (product.start == nullptr) {
        clear_tile<kSums>();
      } else {
        load_tile<kSums>(
            static_cast<const int32_t*>(product.start) + (row + r) * product.start_stride + column + c,
            product.start_stride * kLaneBytes);
      }
    });
    const std::byte* weights = product.weights + column * kLaneBytes;
    const int64_t weight_step = product.weight_step;
    const int64_t prefetch_bytes = column == 0 ? product.prefetch_step * kTileSide : 0;
    for (const Segment& segment : std::span(product.segments, product.segment_count)) {
      const std::byte* input = product.rows[0] + row * row_bytes + segment.offset;
      for (int64_t left = segment.steps; left > 0; left -= kTileSide) {
        for_each([&]<int kSums>(int64_t r, int64_t c) NYBBLE_LAMBDA {
          constexpr int kInput = kFirstInputTile + kSums / 2;
          constexpr int kWeights = kFirstWeightTile + kSums % 2;
          if (c == 0) load_tile<kInput>(input + r * row_bytes, row_bytes);
          if (r == 0) load_tile<kWeights>(weights + c * kLaneBytes, weight_step);
          add_tile_product<kSums, kInput, kWeights, kIsBfloat>();
        });
        for (int64_t i = 0; i < prefetch_bytes; i += 64) prefetch_far(prefetch + i);
        prefetch += prefetch_bytes;
        input += kTileSide * kLaneBytes;
        weights += kTileSide * weight_step;
      }
    }
    for_each([&]<int kSums>(int64_t r, int64_t c) NYBBLE_LAMBDA {
      store_tile<kSums>(static_cast<int32_t*>(product.sums) + (row + r) * product.sums_stride + column + c,
                        product.sums_stride * kLaneBytes);
    });
  }
};

template <bool kIsBfloat>
void multiply_tiles(const PanelGemm& product) {
  const int64_t row_bytes = product.rows[1] - product.rows[0];
  const std::byte* prefetch = product.prefetch;
  for (int64_t row = 0; row < product.row_count; row += 2 * kTileSide) {
    for (int64_t v = 0; v < product.vectors; v += 2) {
      const bool wide = v + 1 < product.vectors;
      const auto run = row + kTileSide < product.row_count
                           ? (wide ? TileBlock<2, 2, kIsBfloat>::run : TileBlock<2, 1, kIsBfloat>::run)
                           : (wide ? TileBlock<1, 2, kIsBfloat>::run : TileBlock<1, 1, kIsBfloat>::run);
      run(product, row_bytes, row, v * kTileSide, prefetch);
    }
  }
}

inline void flatten_bytes(const ScatteredRows& input, std::byte* output, int64_t row_bytes) {
  const auto [rows, row_count, offsets, offset_count, length, weight_scale] = input;
  for (int64_t r = 0; r < row_count; ++r) {
    for (int64_t s = 0; s < offset_count; ++s) {
      const auto* from = reinterpret_cast<const uint8_t*>(rows[r] + offsets[s]);
      auto* to = reinterpret_cast<uint8_t*>(output + r * row_bytes + s * length);
      for_each_vector<kVectorBytes>(length, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
        store_up_to(load_up_to(kU8, from + i, part), to + i, part);
      });
    }
  }
}

template <bool kIsBfloat>
constexpr MatrixUnit kMatrixUnit = {claim_tiles, multiply_tiles<kIsBfloat>, release_tiles};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
