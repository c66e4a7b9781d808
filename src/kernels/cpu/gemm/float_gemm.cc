#include <bit>
#include <span>

#include "kernels/cpu/conv/depthwise.h"
#include "kernels/cpu/conv/narrow.h"
#include "kernels/cpu/conv/plane_filter.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/elementwise/halves.h"
#include "kernels/cpu/gemm/register_tile.h"
#include "kernels/cpu/gemm/sparse.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

struct FloatForm {
  using Lane = float;
  static HWY_INLINE Floats add_gemm(Floats sums, Floats input, Floats weights) {
    return hn::MulAdd(input, weights, sums);
  }
};

template <bool kIsBfloat>
void multiply_row_by_halves(const PanelGemm& product) {
  constexpr int64_t kChains = 4;  // Of additions, which hide each other's latency.
  const int64_t weight_step = product.weight_step, row_step = product.row_step;
  const int64_t prefetch_step = product.prefetch_step * kChains / product.vectors;
  const std::byte* prefetch = product.prefetch;
  for (int64_t v = 0; v < product.vectors; ++v) {
    Floats sums[kChains] = {splat(0), splat(0), splat(0), splat(0)};
    if (product.start != nullptr)
      sums[0] = load<float>(static_cast<const float*>(product.start) + v * kLanes);
    const std::byte* weights = product.weights + v * kLanes * sizeof(uint16_t);
    for (const Segment& segment : std::span(product.segments, product.segment_count)) {
      const std::byte* input = product.rows[0] + segment.offset;
      auto add_step = [&](Floats& sum) NYBBLE_LAMBDA {
        const auto halves = hn::LoadU(Narrow<uint16_t>(), reinterpret_cast<const uint16_t*>(weights));
        const Floats x = splat(*reinterpret_cast<const float*>(input));
        sum = hn::MulAdd(x, kIsBfloat ? from_bfloat16(halves) : from_half(halves), sum);
        weights += weight_step;
        input += row_step;
      };
      int64_t left = segment.steps;
      for (; left >= kChains; left -= kChains, prefetch += prefetch_step) {
        prefetch_far(prefetch);
        prefetch_far(prefetch + prefetch_step / 2);
        add_step(sums[0]), add_step(sums[1]), add_step(sums[2]), add_step(sums[3]);
      }
      for (; left > 0; --left) add_step(sums[0]);
    }
    store(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])),
          static_cast<float*>(product.sums) + v * kLanes);
  }
}

template <int kVectors = kPanelVectors>
void gate_steps(const GatedSteps& given) {
  if constexpr (kVectors > 1) {
    if (given.vectors < kVectors) return gate_steps<kVectors - 1>(given);
  }
  auto [weights, steps, vectors, gates, output] = given;
  for (const float gate : std::span(gates, steps)) {
    NYBBLE_UNROLLED
    for (int v = 0; v < kVectors; ++v, weights += kVectorBytes, output += kVectorBytes)
      store(hn::Mul(load<float>(weights), splat(gate)), output);
  }
}

// Interpolates at 0, infinity and plus or minus kA and kB, which loses less precision than 1 and 2 do.
struct FloatWinograd {
  using Element = float;
  using Lane = float;
  using Product = FloatForm;
  static constexpr int64_t kGrowth = 1;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  static HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
  static HWY_INLINE void fork(Floats even, float point, Floats odd, Floats* pair) {
    pair[0] = plus(even, point, odd);
    pair[1] = hn::NegMulAdd(splat(point), odd, even);
  }

  static HWY_INLINE Floats load_input(const std::byte* address) { return load<float>(address); }
  static HWY_INLINE Floats load_weights(const std::byte* step, int64_t vector, int64_t /*half*/) {
    return load<float>(step + vector * kVectorBytes);
  }
  static HWY_INLINE Floats rescale(Floats sums) { return sums; }

  static HWY_INLINE void transform_input(const Floats* d, Floats* t) {
    t[0] = plus(plus(d[4], -kAA - kBB, d[2]), kAA * kBB, d[0]);
    fork(plus(d[4], -kBB, d[2]), kA, plus(d[3], -kBB, d[1]), t + 1);
    fork(plus(d[4], -kAA, d[2]), kB, plus(d[3], -kAA, d[1]), t + 3);
    t[5] = plus(plus(d[5], -kAA - kBB, d[3]), kAA * kBB, d[1]);
  }

  static HWY_INLINE void transform_weights(const Floats* g, Floats* t) {
    t[0] = g[0];
    fork(plus(g[0], kAA, g[2]), kA, g[1], t + 1);
    fork(plus(g[0], kBB, g[2]), kB, g[1], t + 3);
    t[5] = g[2];
  }

  // Also divides by the interpolation's denominators, which is cheapest here.
  static HWY_INLINE void transform_sums(const Floats* m, Floats* y) {
    constexpr float kOverA = 1 / (2 * kAA * (kAA - kBB));
    constexpr float kOverB = 1 / (2 * kBB * (kBB - kAA));
    const Floats even_a = hn::Mul(hn::Add(m[1], m[2]), splat(kOverA));
    const Floats odd_a = hn::Mul(hn::Sub(m[1], m[2]), splat(kOverA * kA));
    const Floats even_b = hn::Add(m[3], m[4]);
    const Floats odd_b = hn::Sub(m[3], m[4]);
    y[0] = plus(plus(even_a, kOverB, even_b), 1 / (kAA * kBB), m[0]);
    y[1] = plus(odd_a, kOverB * kB, odd_b);
    y[2] = plus(hn::Mul(even_a, splat(kAA)), kOverB * kBB, even_b);
    y[3] = plus(plus(m[5], kAA, odd_a), kOverB * kB * kBB, odd_b);
  }
};

void stage(const InputRuns& input, uint8_t /*flip*/, std::byte* output) {
  const auto [first, runs, stride, count] = input;
  for (int64_t run = 0; run < runs; ++run) {
    const float* from = reinterpret_cast<const float*>(first) + run * stride;
    float* to = reinterpret_cast<float*>(output) + run * count;
    for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      store_up_to(load_up_to(kF32, from + i, part), to + i, part);
    });
  }
}

void stack(const std::byte* const* rows, int64_t count, uint8_t flip, std::byte* output) {
  stage({rows[0], 1, 0, count}, flip, output);
}

// Without their signs, floats are ordered as their bits are, with NaN last.
float peak(const InputRuns& input) {
  const auto [first, runs, stride, count] = input;
  Ints peaks[2] = {hn::Zero(kI32), hn::Zero(kI32)};
  for (int64_t run = 0; run < runs; ++run) {
    const float* from = reinterpret_cast<const float*>(first) + run * stride;
    for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
      const Ints sizes = hn::BitCast(kI32, hn::Abs(load_up_to(kF32, from + i, part)));
      const Ints older = peaks[0];  // Two chains hide the latency.
      peaks[0] = peaks[1];
      peaks[1] = hn::Max(older, sizes);
    });
  }
  const int32_t bits = hn::ReduceMax(kI32, hn::Max(peaks[0], peaks[1]));
  return std::bit_cast<float>(std::min(bits, std::bit_cast<int32_t>(kInfinity)));
}

bool all_reach(const std::array<const std::byte*, 4>& pixels, int64_t channels, float size) {
  for (const std::byte* pixel : pixels) {
    int64_t c = 0;
    while (hn::AllFalse(kF32, hn::Ge(hn::Abs(load<float>(pixel + c * kLaneBytes)), splat(size)))) {
      c += kLanes;
      if (c == channels) return false;
    }
  }
  return true;
}

constexpr WinogradKernels kCheckedWinograd = [] {
  WinogradKernels kernels = Winograd<FloatWinograd>::kKernels;
  kernels.peak = peak;
  kernels.all_reach = all_reach;
  return kernels;
}();

}  // namespace

constinit const GemmKernels kFloatGemm = {
    .operands = DType::F32,
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .tile_rows = tile_rows_for(kPanelVectors),
    .lane_depth = 1,
    .signed_input = true,
    .multiply = multiply<FloatForm>,
    .multiply_float16 = multiply_row_by_halves<false>,
    .multiply_bfloat16 = multiply_row_by_halves<true>,
    .multiply_and_finish = multiply<FinishingForm<FloatForm>>,
    .depthwise = depthwise<FloatForm>,
    .narrow_conv = narrow_kernel,
    .expand = expand<FloatForm>,
    .filter = filter_kernel,
    .pool_planes = pool_planes,
    .gate = gate_steps<>,
    .stage = stage,
    .stack = stack,
    .winograd = &kCheckedWinograd,
    .sparse = HWY_ARCH_X86 && HWY_NATIVE_FMA ? &kSparse : nullptr,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
