#include "kernels/cpu/vectors.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

// A perfect shuffle of the rows, done once for each bit of the size, is a transposition.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE void transpose_square(D tag, const T* input, int64_t input_stride, T* output,
                                 int64_t output_stride) {
  constexpr int kSize = hn::MaxLanes(tag);
  hn::Vec<D> rows[kSize];
  NYBBLE_UNROLLED
  for (int r = 0; r < kSize; ++r) rows[r] = hn::LoadU(tag, input + r * input_stride);
  NYBBLE_UNROLLED
  for (int round = 0; round < __builtin_ctz(kSize); ++round) {
    hn::Vec<D> mixed[kSize];
    NYBBLE_UNROLLED
    for (int r = 0; r < kSize / 2; ++r) {
      mixed[2 * r] = hn::InterleaveWholeLower(tag, rows[r], rows[r + kSize / 2]);
      mixed[2 * r + 1] = hn::InterleaveWholeUpper(tag, rows[r], rows[r + kSize / 2]);
    }
    NYBBLE_UNROLLED
    for (int r = 0; r < kSize; ++r) rows[r] = mixed[r];
  }
  NYBBLE_UNROLLED
  for (int r = 0; r < kSize; ++r) hn::StoreU(rows[r], tag, output + r * output_stride);
}

// Two to four rows that become the channels of dense pixels, as an image's colours do.
template <class T, int kRows, int64_t kStep = kVectorBytes / sizeof(T)>
void interleave(const T* input, int64_t stride, int64_t columns, T* output) {
  if constexpr (kStep * sizeof(T) > 16) {
    if (columns < kStep) return interleave<T, kRows, 16 / sizeof(T)>(input, stride, columns, output);
  }
  constexpr hn::FixedTag<T, kStep> kTag;
  for (int64_t next = 0; next < columns; next += kStep) {
    const int64_t c = std::min(next, columns - kStep);
    const auto row = [&](int r) NYBBLE_LAMBDA { return hn::LoadU(kTag, input + r * stride + c); };
    if constexpr (kRows == 2) hn::StoreInterleaved2(row(0), row(1), kTag, output + c * 2);
    if constexpr (kRows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), kTag, output + c * 3);
    if constexpr (kRows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), kTag, output + c * 4);
  }
}

// The reverse.
template <class T, int kColumns>
void separate(const T* input, int64_t rows, T* output, int64_t stride) {
  constexpr hn::Full128<T> kTag;
  constexpr int64_t kStep = hn::MaxLanes(kTag);
  for (int64_t next = 0; next < rows; next += kStep) {
    const int64_t r = std::min(next, rows - kStep);
    hn::Vec<hn::Full128<T>> v[4];
    if constexpr (kColumns == 2) hn::LoadInterleaved2(kTag, input + r * 2, v[0], v[1]);
    if constexpr (kColumns == 3) hn::LoadInterleaved3(kTag, input + r * 3, v[0], v[1], v[2]);
    if constexpr (kColumns == 4) hn::LoadInterleaved4(kTag, input + r * 4, v[0], v[1], v[2], v[3]);
    NYBBLE_UNROLLED
    for (int c = 0; c < kColumns; ++c) hn::StoreU(v[c], kTag, output + c * stride + r);
  }
}

template <class T, int64_t kSize>
void transpose(const Transposition& work) {
  const auto [from, input_stride, to, output_stride, rows, columns] = work;
  const auto* input = static_cast<const T*>(from);
  auto* output = static_cast<T*>(to);
  if (rows >= kSize && columns >= kSize) {
    // The last square of each axis overlaps the one before.
    for (int64_t next_row = 0; next_row < rows; next_row += kSize) {
      for (int64_t next_column = 0; next_column < columns; next_column += kSize) {
        const int64_t r = std::min(next_row, rows - kSize);
        const int64_t c = std::min(next_column, columns - kSize);
        transpose_square(hn::FixedTag<T, kSize>(), input + r * input_stride + c, input_stride,
                         output + c * output_stride + r, output_stride);
      }
    }
  } else if constexpr (kSize * sizeof(T) > 16) {
    transpose<T, 16 / sizeof(T)>(work);
  } else if (rows == output_stride && rows >= 2 && rows <= 4 && columns >= kSize) {
    constexpr std::array kInterleavers = {interleave<T, 2>, interleave<T, 3>, interleave<T, 4>};
    kInterleavers[rows - 2](input, input_stride, columns, output);
  } else if (columns == input_stride && columns >= 2 && columns <= 4 && rows >= kSize) {
    constexpr std::array kSeparators = {separate<T, 2>, separate<T, 3>, separate<T, 4>};
    kSeparators[columns - 2](input, rows, output, output_stride);
  } else {
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t r = 0; r < rows; ++r)
        std::memcpy(output + c * output_stride + r, input + r * input_stride + c, sizeof(T));
    }
  }
}

}  // namespace

constinit const LayoutKernels kLayout = {
    {transpose<uint8_t, 16>, transpose<uint16_t, 8>, transpose<uint32_t, kLanes>, transpose<uint64_t, 2>}};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
