#include "harness/seeded.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace nybble::harness {
namespace {

constexpr double kLargestInteger = 0x1p53;

void fill_reals(Tensor& tensor, Range range, Random random) {
  // Fused, so that the rounding does not depend on whether the compiler would have fused it.
  auto draw = [&] { return std::fma(random.fraction(), range.high - range.low, range.low); };
  if (tensor.dtype() == DType::F32) {
    std::generate_n(tensor.mutable_data<float>(), tensor.size(), [&] { return static_cast<float>(draw()); });
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_real(i, draw());
  }
}

void fill_integers(Tensor& tensor, int64_t low, int64_t high, Random random) {
  auto draw = [&] { return low + static_cast<int64_t>(random.below(high - low + 1)); };
  if (is_8bit(tensor.dtype())) {
    std::generate_n(tensor.mutable_data<uint8_t>(), tensor.size(),
                    [&] { return static_cast<uint8_t>(draw()); });
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, draw());
  }
}

bool holds(DType dtype, Range range) {
  if (!(range.low <= range.high) || !std::isfinite(range.high - range.low)) return false;
  if (is_float(dtype)) return true;
  return range.low == std::floor(range.low) && range.high == std::floor(range.high) &&
         range.low >= std::max<double>(lowest_of(dtype), -kLargestInteger) &&
         range.high <= std::min<double>(highest_of(dtype), kLargestInteger);
}

}  // namespace

uint64_t derive_seed(uint64_t seed, uint64_t stream) { return Random(Random(seed).next() + stream).next(); }

Range default_range(DType dtype) {
  if (is_float(dtype)) return {-1, 1};
  if (bits_of(dtype) > 8) return {is_signed(dtype) ? -100.0 : 0.0, 100};
  return {static_cast<double>(lowest_of(dtype)), static_cast<double>(highest_of(dtype))};
}

Tensor seeded_tensor(DType dtype, Shape shape, Range range, uint64_t seed) {
  if (!holds(dtype, range))
    fail(ErrorKind::InvalidArgument, "{}..{} is not a range of {}", range.low, range.high, name_of(dtype));
  Tensor tensor(dtype, std::move(shape));
  if (is_float(dtype)) {
    fill_reals(tensor, range, Random(seed));
  } else {
    fill_integers(tensor, static_cast<int64_t>(range.low), static_cast<int64_t>(range.high), Random(seed));
  }
  const bool all_zeros = std::all_of(tensor.data(), tensor.data() + tensor.byte_size(),
                                     [](std::byte byte) { return byte == std::byte{0}; });
  if (all_zeros && tensor.size() > 0) tensor.set_real(0, range.high != 0 ? range.high : range.low);
  return tensor;
}

}  // namespace nybble::harness
