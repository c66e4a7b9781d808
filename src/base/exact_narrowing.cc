#include "base/exact_narrowing.h"

#include <bit>

namespace nybble {
namespace {

// Unlike SmallFloat, it need not round, and is fast enough for all of a model's weights.
std::optional<uint16_t> exactly_narrowed(DType dtype, float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if (dtype == DType::BF16) return bits % (1 << 16) == 0 ? std::optional<uint16_t>(bits >> 16) : std::nullopt;
  const uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF, exponent = size >> 23;
  if (size == 0) return sign;
  if (exponent < 103 || exponent > 142) return {};
  const bool is_normal = exponent > 112;
  const uint32_t digits = is_normal ? size - (112 << 23) : (size & 0x7FFFFF) | 0x800000;
  const uint32_t shift = is_normal ? 13 : 126 - exponent;
  return (digits & ((1U << shift) - 1)) == 0 ? std::optional<uint16_t>(sign | digits >> shift) : std::nullopt;
}

}  // namespace

std::optional<Tensor> exactly_as(DType half, const Tensor& floats) {
  Tensor halves(half, floats.shape());
  for (int64_t i = 0; i < floats.size(); ++i) {
    const std::optional<uint16_t> bits = exactly_narrowed(half, floats.data<float>()[i]);
    if (!bits) return {};
    halves.mutable_data<uint16_t>()[i] = *bits;
  }
  return halves;
}

}  // namespace nybble
