#include "kernels/cpu/simd/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

struct FloatForm {
  using Lane = float;
  static HWY_INLINE Floats add_product(Floats sums, Floats input, Floats weights) {
    return hn::MulAdd(input, weights, sums);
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

}  // namespace

constinit const ProductKernels kFloatProducts = {
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .tile_rows = tile_rows_for(kPanelVectors),
    .lane_depth = 1,
    .signed_input = true,
    .multiply = multiply<FloatForm>,
    .depthwise = depthwise<FloatForm>,
    .stage = stage,
    .stack = stack,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
