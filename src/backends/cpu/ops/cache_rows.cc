#include "backends/cpu/ops/cache_rows.h"

#include <algorithm>

namespace nybble::cpu {

void CacheRows::narrow(const float* values, int64_t width, std::byte* row) const {
  if (stored_ != DType::I8) return isa_.conversion(DType::F32, stored_)(values, nullptr, nullptr, row, width);
  const auto& reducers = isa_.reductions.of_floats;
  const float scale = static_cast<float>(std::max(reducers.max.row(values, {}, width),
                                                  -reducers.min.row(values, {}, width))) /
                      127;
  isa_.reductions.quantize(values, width, {scale > 0 ? scale : 1, 128, 0x80},
                           reinterpret_cast<uint8_t*>(row));
  std::memcpy(row + width, &scale, sizeof scale);
}

void CacheRows::widen(const std::byte* first, int64_t stride, int64_t rows, int64_t width,
                      float* values) const {
  if (stored_ == DType::F32) {
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(values + row * width, first + row * stride * sizeof(float), width * sizeof(float));
    return;
  }
  const ElementKernel convert = isa_.conversion(stored_, DType::F32);
  if (stride == width) return convert(first, nullptr, nullptr, values, rows * width);
  for (; rows > 0; --rows, first += stride * size_of(stored_), values += width) {
    convert(first, nullptr, nullptr, values, width);
    if (stored_ != DType::I8) continue;
    float scale = 0;
    std::memcpy(&scale, first + width, sizeof scale);
    for (int64_t i = 0; i < width / 4 * 4; ++i)
      values[i] *= scale;  // Whole fours let the compiler use vectors.
  }
}

}  // namespace nybble::cpu
