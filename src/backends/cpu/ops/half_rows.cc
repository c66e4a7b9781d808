#include "backends/cpu/ops/half_rows.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr int64_t kHalfBytes = 2;
constexpr int64_t kSquareKeys = 2 * MatrixUnit::kSide;

}  // namespace

HalfRows::HalfRows(const GemmKernels& kernels, const LayoutKernels& layout, int64_t most_keys, int64_t depth,
                   int64_t width)
    : kernels_(kernels),
      layout_(layout),
      depth_(depth),
      width_(width),
      key_stride_(round_up(depth * kHalfBytes, kCacheLine)),
      value_stride_(spread_stride((most_keys + kSquareKeys + 1) * kHalfBytes)),
      values_at_((most_keys + MatrixUnit::kSide) * key_stride_) {}

void HalfRows::write(const AttentionBlock& block, int64_t first_key, std::byte* head,
                     std::byte* scratch) const {
  const auto row = [&](const AttentionBlock::Rows& rows, int64_t key) {
    return reinterpret_cast<const std::byte*>(rows.first + std::min(key, block.keys - 1) * rows.stride);
  };
  constexpr int64_t kStart = 0;
  for (int64_t t = 0; t < block.keys; ++t) {
    const std::byte* key = row(block.k, t);
    std::byte* output = head + (first_key + t) * key_stride_;
    std::fill(output + depth_ * kHalfBytes, output + key_stride_, std::byte{});
    kernels_.flatten({&key, 1, &kStart, 1, depth_ * kLaneBytes}, output, 0);
  }
  std::byte* values = head + values_at_ + first_key * kHalfBytes;
  for (int64_t first = 0; first < block.keys; first += kSquareKeys) {
    const int64_t pairs = ceil_div(std::min(kSquareKeys, block.keys - first), 2);
    for (int64_t i = 0; i < pairs; ++i) {
      const std::array pair = {row(block.v, first + 2 * i), row(block.v, first + 2 * i + 1)};
      kernels_.stack(pair.data(), width_, 0, scratch + i * width_ * kLaneBytes);
    }
    layout_.transpose(kLaneBytes, {scratch, width_, values + first * kHalfBytes, value_stride_ / kLaneBytes,
                                   pairs, width_});
  }
  for (int64_t e = 0; e < width_; ++e)
    std::fill_n(values + e * value_stride_ + block.keys * kHalfBytes, kSquareKeys * kHalfBytes, std::byte{});
}

AttentionBlock::Halves HalfRows::from(const std::byte* head, int64_t key) const {
  return {&kernels_, head + key * key_stride_, head + values_at_ + key * kHalfBytes, key_stride_,
          value_stride_};
}

}  // namespace nybble::cpu
