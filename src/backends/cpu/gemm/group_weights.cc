#include "backends/cpu/gemm/group_weights.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

// From weights in order to weights j and j + 4 in byte j.
uint32_t fold_nibbles(uint32_t x) {
  const uint32_t bytes = (x ^ (x >> 8)) & 0x0000FF00;
  x ^= bytes | (bytes << 8);
  const uint32_t nibbles = (x ^ (x >> 4)) & 0x00F000F0;
  return x ^ (nibbles | (nibbles << 4));
}

uint32_t two_bits_to_nibbles(uint32_t x) {
  x = (x | (x << 8)) & 0x00FF00FF;
  x = (x | (x << 4)) & 0x0F0F0F0F;
  return (x | (x << 2)) & 0x33333333;
}

void pack_group(const std::byte* first, int64_t column_bytes, int64_t columns, int bits, int64_t steps,
                int64_t width, uint32_t* lanes) {
  for (int64_t c = 0; c < columns; ++c) {
    const std::byte* column = first + c * column_bytes;
    for (int64_t step = 0; step < steps; ++step) {
      uint32_t lane = 0;
      bits == 2 ? std::memcpy(&lane, column + step * 2, 2) : std::memcpy(&lane, column + step * 4, 4);
      lanes[step * width + c] = bits == 2 ? two_bits_to_nibbles(lane) : lane;
    }
  }
  if (bits != 8)
    std::transform(lanes, lanes + steps * width, lanes, [](uint32_t x) { return fold_nibbles(x); });
}

// The scales of a float16 model go back to their own size.
Tensor narrowed_if_exact(const Tensor& scales, const InstructionSet& isa) {
  Tensor halves(DType::F16, scales.shape());
  std::array<float, 256> widened{};
  for (int64_t first = 0; first < scales.size(); first += widened.size()) {
    const int64_t count = std::min<int64_t>(std::ssize(widened), scales.size() - first);
    const float* exact = scales.data<float>() + first;
    uint16_t* narrow = halves.mutable_data<uint16_t>() + first;
    isa.conversion(DType::F32, DType::F16)(exact, nullptr, nullptr, narrow, count);
    isa.conversion(DType::F16, DType::F32)(narrow, nullptr, nullptr, widened.data(), count);
    if (!std::equal(exact, exact + count, widened.begin(), [](float a, float b) { return a - b == 0; }))
      return scales;
  }
  return halves;
}

}  // namespace

GroupWeights::GroupWeights(Compilation& context)
    : kernels_(&context.isa.float_groups),
      width_(kGroupPanelVectors * context.isa.float_gemm.lanes),
      expanded_width_(context.isa.float_gemm.panel_width()) {
  const QuantizedMatMul& op = *context.node.as<QuantizedMatMul>();
  const Shape shape = *known_shape(context.graph.dims(context.node.operands[kGemmWeights]));
  first_ = {.bits = std::max(op.bits, 4), .groups = shape[1], .group_size = op.group_size};
  padded_columns_ = round_up(shape[0], context.isa.float_gemm.lanes);
  const Key key(context.key_for({kGemmWeights, kGemmGroupScales}), "groups", op.bits);
  const std::byte* packed = context.store.shared(key, [&](const auto& allocate) { pack(context, allocate); });
  set_scale_size(std::to_integer<int>(*packed));
  first_.data = packed + kCacheLine;
  if (context.has(kGemmZeroPoints) || op.bits == 2) pack_zero_points(context, shape[0]);
}

void GroupWeights::set_scale_size(int64_t bytes) {
  first_.half_scales = bytes == 2;
  group_bytes_ = (bytes + first_.group_size * first_.bits / 32 * kLaneBytes) * width_;
}

// The panels follow a cache line whose first byte is the size of a scale.
void GroupWeights::pack(Compilation& context, const WeightStore::Allocate& allocate) {
  const QuantizedMatMul& op = *context.node.as<QuantizedMatMul>();
  const Tensor weights = context.take(kGemmWeights);
  const Tensor scales = narrowed_if_exact(context.take(kGemmGroupScales), context.isa);
  const int64_t scale_size = size_of(scales.dtype());
  const int64_t columns = weights.shape()[0];
  const int64_t groups = weights.shape()[1];
  const int64_t raw_bytes = weights.shape()[2];
  const int64_t steps = op.group_size * first_.bits / 32;
  set_scale_size(scale_size);
  std::byte* data = allocate(kCacheLine + ceil_div(columns, width_) * panel_bytes());
  *std::exchange(data, data + kCacheLine) = static_cast<std::byte>(scale_size);
  context.pool.for_each(ceil_div(columns, width_), [&](int64_t panel) {
    const int64_t count = std::min(width_, columns - panel * width_);
    context.isa.layout.transpose(scale_size,
                                 {scales.data() + panel * width_ * groups * scale_size, groups,
                                  data + panel * panel_bytes(), group_bytes_ / scale_size, count, groups});
    for (int64_t group = 0; group < groups; ++group) {
      std::byte* packed = data + panel * panel_bytes() + group * group_bytes_;
      const int64_t first = panel * width_ * groups + group;

      pack_group(weights.data() + first * raw_bytes, groups * raw_bytes, count, op.bits, steps, width_,
                 reinterpret_cast<uint32_t*>(packed + width_ * scale_size));
    }
  });
}

void GroupWeights::pack_zero_points(Compilation& context, int64_t columns) {
  const bool given = context.has(kGemmZeroPoints);
  const int64_t size = given ? size_of(context.dtype(kGemmZeroPoints)) : 1;
  const int64_t groups = first_.groups;
  const int64_t bytes = round_up(columns, width_) * groups * size;
  first_.zero_point_type = size == 1 ? Stored::Bytes : Stored::Floats;
  const Key key(context.key_for({kGemmZeroPoints}), "group zero points", bytes);
  first_.zero_points = context.store.shared(key, [&](const WeightStore::Allocate& allocate) {
    std::byte* packed = allocate(bytes);
    if (!given) return static_cast<void>(std::fill_n(packed, bytes, std::byte{2}));  // The middle of 2 bits.
    const Tensor zero_points = context.take(kGemmZeroPoints);
    for (int64_t column = 0; column < columns; column += width_) {
      const int64_t first = column * groups * size;
      context.isa.layout.transpose(size, {zero_points.data() + first, groups, packed + first, width_,
                                          std::min(width_, columns - column), groups});
    }
  });
}

GroupPanel GroupWeights::panel(int64_t column) const {
  GroupPanel panel = first_;
  panel.data += column / width_ * panel_bytes();
  if (panel.zero_points != nullptr) {
    const int64_t size = panel.zero_point_type == Stored::Bytes ? 1 : sizeof(float);
    panel.zero_points = static_cast<const std::byte*>(panel.zero_points) + column * panel.groups * size;
  }
  return panel;
}

// Through the range's steps of its last GroupPanel.
std::span<const std::byte> GroupWeights::stored(const PanelRange& range) const {
  const auto bytes = [&](int64_t steps) { return steps * group_bytes_ / first_.group_size; };
  const int64_t further_panels = ceil_div(expanded_width_at(range.column), width_) - 1;
  return {panel(range.column).data + bytes(range.first_step),
          static_cast<size_t>(further_panels * panel_bytes() + bytes(range.steps))};
}

const std::byte* GroupWeights::lanes(const PanelRange& range, std::byte* scratch) const {
  const int64_t stride = expanded_width_at(range.column);
  for (int64_t c = 0; c < stride; c += width_) {
    kernels_->expand(panel(range.column + c), range.first_step, range.steps,
                     reinterpret_cast<float*>(scratch) + c, std::min(width_, stride - c), stride);
  }
  return scratch;
}

}  // namespace nybble::cpu
