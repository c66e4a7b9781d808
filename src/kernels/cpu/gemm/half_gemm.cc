// Products whose lanes hold two 16-bit floats: bfloat16 on x86, and float16 on Arm.
#include "kernels/cpu/elementwise/halves.h"
#include "kernels/cpu/gemm/float_finish.h"
#include "kernels/cpu/gemm/register_tile.h"

#ifdef NYBBLE_AMX
#include "kernels/cpu/gemm/amx.h"
#endif

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr Full<uint16_t> kU16;

#if HWY_ARCH_X86
constexpr DType kHalf = DType::BF16;

HWY_INLINE Vector<uint16_t> to_halves(Floats low, Floats high) {
  Vector<uint16_t> both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(low.raw), "v"(high.raw));
  return both;
}

struct HalfForm {
  using Lane = float;
  static HWY_INLINE Floats add_gemm(Floats sums, Floats input, Floats weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(input.raw), "v"(weights.raw));
    return sums;
  }
};

template <class Form, int kVectors>
using HalfTiles = PanelTiles<Form, kVectors>;
#else
constexpr DType kHalf = DType::F16;

HWY_INLINE Vector<uint16_t> to_halves(Floats low, Floats high) {
  return hn::Combine(kU16, to_half(high), to_half(low));
}

struct HalfForm {
  using Lane = float;
};

// Each half of a lane adds up its own products in float16, which is twice as fast as in float32. So that
// the error stays near that of rounding the operands, they pass to float32 sums after a short run.
template <class Form, int kVectors>
struct HalfTiles {
  static constexpr int kMostRows = tile_rows_for(kVectors);

  template <int kRows>
  struct Tile {
    // There is one segment.
    static void run(int64_t first, const PanelGemm& product, const std::byte*& /*prefetch*/) {
      Floats sums[kRows][kVectors];
      const std::byte* rows[kRows];
      NYBBLE_UNROLLED
      for (int r = 0; r < kRows; ++r) rows[r] = product.rows[first + r] + kLaneBytes;
      start_sums<float>(sums, product, first);
      const std::byte* weights = product.weights;
      const int64_t weight_step = product.weight_step;
      int64_t offset = product.segments->offset;
      for (const int64_t end = offset + product.segments->steps * kLaneBytes; offset != end;) {
        asm volatile("" : : "r"(sums) : "memory");  // This keeps them out of the registers.
        Floats halves[kRows][kVectors];
        NYBBLE_UNROLLED
        for (int i = 0; i < kRows * kVectors; ++i) halves[i / kVectors][i % kVectors] = splat(0);
        const int64_t run_end = std::min(end, offset + Float16Ranges::kRunSteps * kLaneBytes);
        do {
          Floats columns[kVectors];
          NYBBLE_UNROLLED
          for (int v = 0; v < kVectors; ++v) columns[v] = load<float>(weights + v * kVectorBytes);
          NYBBLE_UNROLLED
          for (int r = 0; r < kRows; ++r) {
            const Floats input = broadcast<float>(rows[r] + offset);
            NYBBLE_UNROLLED
            for (int v = 0; v < kVectors; ++v)
              asm("fmla %0.8h, %1.8h, %2.8h" : "+w"(halves[r][v].raw) : "w"(input.raw), "w"(columns[v].raw));
          }
          weights += weight_step;
        } while ((offset += kLaneBytes) != run_end);
        NYBBLE_UNROLLED
        for (int i = 0; i < kRows * kVectors; ++i) {
          const auto both = vreinterpretq_f16_f32(halves[i / kVectors][i % kVectors].raw);
          Floats& sum = sums[i / kVectors][i % kVectors];
          const Floats run(vpaddq_f32(vcvt_f32_f16(vget_low_f16(both)), vcvt_high_f32_f16(both)));
          sum = hn::MulAdd(run, broadcast<float>(rows[i / kVectors] - kLaneBytes), sum);
        }
      }
      store_sums<Form>(sums, product, first);
    }
  };
};
#endif

// The power of two that brings a row into float16's range.
float scale_of_row(const ScatteredRows& input, int64_t row) {
  Floats peaks = splat(0);
  for (int64_t s = 0; s < input.offset_count; ++s) {
    const auto* from = reinterpret_cast<const float*>(input.rows[row] + input.offsets[s]);
    for_each_vector(input.length / kLaneBytes, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      peaks = hn::Max(peaks, hn::Abs(load_up_to(kF32, from + i, part)));
    });
  }
  return Float16Ranges::scale_for(hn::ReduceMax(kF32, peaks), Float16Ranges::kInputExponent);
}

void flatten(const ScatteredRows& input, std::byte* output, int64_t row_bytes) {
  const auto [rows, row_count, offsets, offset_count, length, weight_scale] = input;
  const int64_t count = length / kLaneBytes, lanes = (count + 1) / 2;
  for (int64_t r = 0; r < row_count; ++r) {
    auto* to = reinterpret_cast<float*>(output + r * row_bytes);
    const float scale = kHalf == DType::F16 ? scale_of_row(input, r) : 1;
    if (kHalf == DType::F16) *to++ = 1 / scale / weight_scale;
    for (int64_t s = 0; s < offset_count; ++s, to += lanes) {
      const auto* from = reinterpret_cast<const float*>(rows[r] + offsets[s]);
      const auto scaled = [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
        const Floats x = load_up_to(kF32, from + i, part);
        return kHalf == DType::F16 ? hn::Mul(x, splat(scale)) : x;
      };
      for_each_vector<2 * kLanes>(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
        const Floats high = part > kLanes ? scaled(i + kLanes, part - kLanes) : splat(0);
        store_up_to(hn::BitCast(kF32, to_halves(scaled(i, part), high)), to + i / 2, (part + 1) / 2);
      });
    }
  }
}

#ifdef NYBBLE_AMX
// Runs fill whole vectors.
void stage_halves(const InputRuns& input, uint8_t /*flip*/, std::byte* output) {
  const auto [first, runs, stride, count] = input;
  for (int64_t run = 0; run < runs; ++run) {
    const float* from = reinterpret_cast<const float*>(first) + run * stride;
    for (int64_t i = 0; i < count; i += 2 * kLanes, output += kVectorBytes)
      store(to_halves(load<float>(from + i), load<float>(from + i + kLanes)), output);
  }
}
#endif

// Takes element i of each half of a vector to lane i.
constexpr auto kPairOrder = [] {
  std::array<uint16_t, 2 * kLanes> order{};
  for (int i = 0; i < 2 * kLanes; ++i) order[i] = i / 2 + i % 2 * kLanes;
  return order;
}();

void stack_halves(const std::byte* const* rows, int64_t count, uint8_t /*flip*/, std::byte* output) {
  const auto *first = reinterpret_cast<const float*>(rows[0]),
             *second = reinterpret_cast<const float*>(rows[1]);
  const auto order = hn::SetTableIndices(kU16, kPairOrder.data());
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    const auto both = to_halves(load_up_to(kF32, first + i, part), load_up_to(kF32, second + i, part));
    store_up_to(hn::BitCast(kI32, hn::TableLookupLanes(both, order)), reinterpret_cast<int32_t*>(output) + i,
                part);
  });
}

}  // namespace

constinit const GemmKernels kHalfGemm = {
    .operands = kHalf,
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .tile_rows = tile_rows_for(kPanelVectors),
    .lane_depth = 2,
    .signed_input = true,
    .multiply = multiply<HalfForm, HalfTiles>,
    .multiply_and_finish = multiply<FinishingForm<HalfForm>, HalfTiles>,
#ifdef NYBBLE_AMX
    .stage = stage_halves,
#endif
    .stack = stack_halves,
    .flatten = flatten,
#ifdef NYBBLE_AMX
    .matrix_unit = &kMatrixUnit<true>,
#endif
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
