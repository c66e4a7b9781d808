// Without a byte dot product, operands are widened to int16: the shortcut through vpmaddubsw saturates.
#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/expansion.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/gemm/bytes.h"
#include "kernels/cpu/gemm/dot.h"
#include "kernels/cpu/gemm/register_tile.h"

#ifdef NYBBLE_AMX
#include "kernels/cpu/gemm/amx.h"
#elif defined(NYBBLE_NEON_I8MM)
#include "kernels/cpu/gemm/i8mm.h"
#endif

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

struct PairForm {
  using Lane = int32_t;
  static HWY_INLINE Ints add_gemm(Ints sums, Ints input, Ints weights) {
    return add_pair_dot(sums, input, weights);
  }
};

struct ByteForm {
  using Lane = int32_t;
  static HWY_INLINE Ints add_gemm(Ints sums, Ints input, Ints weights) {
    return add_byte_dot(sums, input, weights);
  }
};

using IntegerForm = std::conditional_t<kHasByteDot, ByteForm, PairForm>;

template <class Form, int kVectors>
#ifdef NYBBLE_NEON_I8MM
using IntegerTiles = SquareTiles<Form, kVectors>;
#else
using IntegerTiles = PanelTiles<Form, kVectors>;
#endif

struct RequantizingForm : IntegerForm {
  template <int kRows>
  static HWY_INLINE void store_tile(const Ints (&sums)[kRows][kPanelVectors], const PanelGemm& product,
                                    int64_t first) {
    const Finishing with = *product.finishing;
    const float* scales = with.scales + product.first_column;
    const float* biases = with.biases + product.first_column;
    const int64_t stride = product.sums_stride;
    uint8_t* output = static_cast<uint8_t*>(product.sums) + first * stride;
    NYBBLE_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      Floats levels[kPanelVectors];
      NYBBLE_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        levels[v] = hn::MulAdd(hn::ConvertTo(kF32, sums[r][v]), load<float>(scales + v * kLanes),
                               load<float>(biases + v * kLanes));
      }
      store(to_bytes(levels, with), output + r * stride);
    }
  }
};

template <class Byte>
HWY_INLINE Vector<int16_t> load_widened(const std::byte* address) {
  return hn::PromoteTo(kI16,
                       hn::LoadU(hn::Rebind<Byte, Full<int16_t>>(), reinterpret_cast<const Byte*>(address)));
}

// Not where products of int16 cost four or more times as much as those of bytes.
#if defined(NYBBLE_AMX) || defined(NYBBLE_NEON_DOT) || defined(NYBBLE_NEON_I8MM)
constexpr bool kWinogradCanWin = false;
#else
constexpr bool kWinogradCanWin = true;
#endif

// Interpolates at 0, infinity and plus or minus 1 and 2. Inputs grow at most 100 times and weights 49
// times, which int16 holds. Sums may wrap: they end as 576 times the result, modulo 2^32.
struct IntegerWinograd {
  using Element = int16_t;
  using Lane = int32_t;
  using Product = PairForm;
  using Shorts = Vector<int16_t>;
  static constexpr int64_t kGrowth = kHasByteDot ? 2 : 1;

  template <int kFactor, class V>
  static HWY_INLINE V times(V x) {
    if constexpr (kFactor == 2) return hn::Add(x, x);
    if constexpr (kFactor == 4) return hn::ShiftLeft<2>(x);
    return hn::Mul(x, hn::Set(hn::DFromV<V>(), kFactor));
  }
  static HWY_INLINE void fork(Shorts even, Shorts odd, Shorts* pair) {
    pair[0] = hn::Add(even, odd);
    pair[1] = hn::Sub(even, odd);
  }

  static HWY_INLINE Shorts load_input(const std::byte* address) {
    return kHasByteDot ? load_widened<uint8_t>(address) : load<int16_t>(address);
  }

  static HWY_INLINE Shorts load_weights(const std::byte* step, int64_t vector, int64_t half) {
    if constexpr (!kHasByteDot) return load_widened<int8_t>(step + vector * kVectorBytes / 2);
    // Moves one half of each lane's bytes to the tops of its two int16.
    const auto doubled = hn::Dup128VecFromValues(kU8, 0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13);
    const auto tops = hn::TableLookupBytes(load<uint8_t>(step + vector * kVectorBytes),
                                           hn::Add(doubled, hn::Set(kU8, static_cast<uint8_t>(2 * half))));
    return hn::ShiftRight<8>(hn::BitCast(kI16, tops));
  }

  // Divides by 9 through its inverse modulo 2^32, and then by 64.
  static HWY_INLINE Ints rescale(Ints sums) { return hn::ShiftRight<6>(times<0x38E38E39>(sums)); }

  static HWY_INLINE void transform_input(const Shorts* d, Shorts* t) {
    const Shorts even = hn::Sub(d[4], d[2]);
    const Shorts odd = hn::Sub(d[3], d[1]);
    t[0] = hn::Add(times<4>(hn::Sub(d[0], d[2])), even);
    fork(hn::Sub(d[4], times<4>(d[2])), hn::Sub(d[3], times<4>(d[1])), t + 1);
    fork(even, times<2>(odd), t + 3);
    t[5] = hn::Sub(hn::Sub(d[5], d[3]), times<4>(odd));
  }

  static HWY_INLINE void transform_weights(const Shorts* g, Shorts* t) {
    t[0] = times<6>(g[0]);
    fork(hn::Add(g[0], g[2]), g[1], t + 1);
    fork(hn::Add(g[0], times<4>(g[2])), times<2>(g[1]), t + 3);
    t[5] = times<6>(g[2]);
  }

  static HWY_INLINE void transform_sums(const Ints* m, Ints* y) {
    const Ints even_one = times<4>(hn::Add(m[1], m[2]));
    const Ints odd_one = times<4>(hn::Sub(m[1], m[2]));
    const Ints even_two = hn::Add(m[3], m[4]);
    const Ints odd_two = times<2>(hn::Sub(m[3], m[4]));
    y[0] = hn::Sub(hn::Add(m[0], even_two), even_one);
    y[1] = hn::Sub(odd_two, odd_one);
    y[2] = hn::Sub(times<4>(even_two), even_one);
    y[3] = hn::Sub(times<4>(hn::Add(m[5], odd_two)), odd_one);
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
  for (int64_t i = 0; i < count; i += 2 * kLanes) store(load_widened<int8_t>(weights + i), output + 2 * i);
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

constinit const GemmKernels kIntegerGemm = {
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .tile_rows = IntegerTiles<IntegerForm, kPanelVectors>::kMostRows,
    .lane_depth = kHasByteDot ? 4 : 2,
    .signed_input = kDotIsSigned,
    .multiply = multiply<IntegerForm, IntegerTiles>,
    .multiply_and_finish = multiply<RequantizingForm, IntegerTiles, kPanelVectors, kPanelVectors>,
    .depthwise = depthwise<IntegerForm>,
#if HWY_ARCH_X86  // Four lanes of floats would filter more slowly than Arm's dot products.
    .expand = expand<IntegerForm>,
#endif
    .stage = stage,
    .stack = stack,
#ifdef NYBBLE_AMX
    .flatten = flatten_bytes,
#endif
    .widen = kHasByteDot ? nullptr : widen,
    .offset_rows = offset_rows,
    .winograd = kWinogradCanWin ? &Winograd<IntegerWinograd>::kKernels : nullptr,
#ifdef NYBBLE_AMX
    .matrix_unit = &kMatrixUnit<false>,
#endif
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
