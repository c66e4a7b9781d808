// A weight is masked where it lies in its half of a lane, and converted without a shift. That leaves it
// too large by a power of two, which is taken out of the input or the scale.
#include "kernels/cpu/gemm/group_panel.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int kFewRows = kHas32Registers ? 4 : 3;

// Field i is the lane's i-th lowest.
constexpr int shift_of(int bits, int field) { return field * bits % 16; }
constexpr int position_of(int bits, int field) { return bits == 8 ? field : field / 2 + field % 2 * 4; }
constexpr float correction_of(int bits, int field) {
  return 1.0F / static_cast<float>(1 << shift_of(bits, field));
}

template <int kBits>
HWY_INLINE Floats extract(Ints lanes, int field) {
  const Ints half = field * kBits < 16 ? lanes : hn::ShiftRight<16>(lanes);
  return hn::ConvertTo(kF32, hn::And(half, hn::Set(kI32, ((1 << kBits) - 1) << shift_of(kBits, field))));
}

HWY_INLINE Floats zero_points_of(const GroupPanel& panel, int64_t group, int vector) {
  if (panel.zero_point_type == Stored::Nothing) return splat(static_cast<float>(1 << (panel.bits - 1)));
  if (panel.zero_point_type == Stored::Bytes)
    return hn::ConvertTo(kF32, byte_zero_points(panel, group, vector));
  return load<float>(static_cast<const float*>(panel.zero_points) + group * kGroupColumns + vector * kLanes);
}

template <int kBits>
constexpr auto kCorrections = [] {
  std::array<float, 16> by_position{};
  for (int i = 0; i < 16; ++i)
    by_position[i / (32 / kBits) * (32 / kBits) + position_of(kBits, i % (32 / kBits))] =
        correction_of(kBits, i);
  return by_position;
}();

void prepare(const InputRow& row, std::byte* output, InputBlock* blocks, int64_t blocks_stride) {
  const float* corrections = (row.bits == 4 ? kCorrections<4> : kCorrections<8>).data();
  for (int64_t first = 0; first < row.padded_count; first += row.block_size, blocks += blocks_stride) {
    Floats sum = splat(0);
    for (int64_t i = first; i < first + row.block_size; i += kLanes) {
      const Floats x = i < row.count ? load_up_to(kF32, row.values + i, row.count - i) : splat(0);
      sum = hn::Add(sum, x);
      store(hn::Mul(x, load<float>(corrections + i % 16)), output + i * sizeof(float));
    }
    blocks->float_sum = hn::ReduceSum(kF32, sum);
  }
}

template <int kBits>
struct GroupTiles {
  static constexpr int kFields = 32 / kBits;

  template <int kRows>
  struct Tile {
    static constexpr int kChains = kRows == 1 ? 2 : 1;  // Hides the latency of the additions.

    static void run(int64_t first, const GroupGemm& product, const std::byte*& next_prefetch) {
      const GroupPanel& panel = product.panel;
      const std::byte* data = panel.data;
      const std::byte* prefetch = next_prefetch;
      const int64_t stride = product.input_stride / sizeof(float);
      const float* input = reinterpret_cast<const float*>(product.input) + first * stride;
      Floats totals[kRows][kGroupPanelVectors];
      std::fill_n(totals[0], kRows * kGroupPanelVectors, splat(0));
      for (int64_t group = 0; group < panel.groups; ++group) {
        prefetch_lines(prefetch, product.prefetch_lines);
        const InputBlock* blocks = product.blocks + group * product.blocks_stride + first;
        const std::byte* scales = std::exchange(data, data + scales_bytes(panel));
        Floats sums[kRows][kGroupPanelVectors][kChains];
        NYBBLE_UNROLLED
        for (int v = 0; v < kGroupPanelVectors; ++v) {
          const Floats negated_zeros = hn::Neg(zero_points_of(panel, group, v));
          NYBBLE_UNROLLED
          for (int r = 0; r < kRows; ++r) {
            sums[r][v][kChains - 1] = splat(0);
            sums[r][v][0] = hn::Mul(negated_zeros, splat(blocks[r].float_sum));
          }
        }
        const float* end = input + panel.group_size;
        do {
          NYBBLE_UNROLLED
          for (int i = 0; i < kFields * kGroupPanelVectors; ++i) {
            const int field = i / kGroupPanelVectors;
            const int v = i % kGroupPanelVectors;
            const Floats weights = extract<kBits>(load<int32_t>(data + v * kVectorBytes), field);
            NYBBLE_UNROLLED
            for (int r = 0; r < kRows; ++r) {
              Floats& sum = sums[r][v][field % kChains];
              sum = hn::MulAdd(weights, splat(input[r * stride + position_of(kBits, field)]), sum);
            }
          }
          data += kGroupStepBytes;
          input += kFields;
        } while (input != end);
        NYBBLE_UNROLLED
        for (int i = 0; i < kRows * kGroupPanelVectors; ++i) {
          const int r = i / kGroupPanelVectors;
          const int v = i % kGroupPanelVectors;
          const Floats sum = kChains == 1 ? sums[r][v][0] : hn::Add(sums[r][v][0], sums[r][v][kChains - 1]);
          totals[r][v] = hn::MulAdd(sum, load_scales(panel, scales, v), totals[r][v]);
        }
      }
      next_prefetch = prefetch;
      for (int r = 0; r < kRows; ++r)
        std::memcpy(product.sums + (first + r) * product.sums_stride, totals[r], sizeof totals[r]);
    }
  };
};

void multiply_groups(const GroupGemm& product) {
  const std::byte* prefetch = product.prefetch;
  if (product.panel.bits == 4)
    return for_each_tile<GroupTiles<4>::Tile, kFewRows>(product.rows, product, prefetch);
  for_each_tile<GroupTiles<8>::Tile, kFewRows>(product.rows, product, prefetch);
}

template <int kBits>
void expand_bits(const GroupPanel panel, int64_t first, int64_t count, float* output, int64_t width,
                 int64_t stride) {
  constexpr int kFields = 32 / kBits;
  const int64_t group_size = panel.group_size;
  for (int64_t k = first, group = first / group_size; k < first + count; ++group) {
    const int64_t end = std::min(first + count, (group + 1) * group_size);
    const std::byte* scales =
        panel.data + group * (group_size / kFields * kGroupStepBytes + scales_bytes(panel));
    const std::byte* steps = panel.data + (group + 1) * scales_bytes(panel);
    for (int v = 0; v * kLanes < width; ++v) {
      const Floats scale = load_scales(panel, scales, v);
      const Floats offset = hn::Mul(zero_points_of(panel, group, v), scale);
      for (int64_t i = k; i < end; i += kFields) {
        const Ints lanes = load<int32_t>(steps + i / kFields * kGroupStepBytes + v * kVectorBytes);
        NYBBLE_UNROLLED
        for (int field = 0; field < kFields; ++field) {
          const Floats corrected = hn::Mul(scale, splat(correction_of(kBits, field)));
          store(hn::MulSub(extract<kBits>(lanes, field), corrected, offset),
                output + (i - first + position_of(kBits, field)) * stride + v * kLanes);
        }
      }
    }
    k = end;
  }
}

void expand(const GroupPanel& panel, int64_t first, int64_t count, float* output, int64_t width,
            int64_t stride) {
  (panel.bits == 4 ? expand_bits<4> : expand_bits<8>)(panel, first, count, output, width, stride);
}

}  // namespace

constinit const FloatGroupKernels kFloatGroups = {
    .few_rows = {.element_size = sizeof(float),
                 .largest_block = std::numeric_limits<int64_t>::max(),
                 .tile_rows = kFewRows,

                 .prepare = prepare,
                 .multiply = multiply_groups},
    .expand = expand,
};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
