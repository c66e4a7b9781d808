#include "backends/cpu/gemm/panels.h"

#include <algorithm>

#include "backends/cpu/gemm/finisher.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kWidestPanelBytes = 256;

class PanelPacker {
 public:
  PanelPacker(const RawWeights& raw, const PanelLayout& layout, const LayoutKernels& kernels, int64_t column)
      : raw_(raw),
        layout_(layout),
        kernels_(kernels),
        column_(column),
        width_(layout.width_at(column)),
        columns_(std::min(width_, layout.columns - column)),
        size_(size_of(raw.dtype)),
        lane_depth_(layout.kernels->lane_depth),
        step_bytes_(width_ * layout.stored_lane_bytes()),
        flip_(ByteFlip(raw.dtype, true).mask) {}

  void pack(const std::byte* matrix, std::byte* panel) const {
    // Padding holds the flip, so that it ends up as zero.
    const bool padded = columns_ != width_ || layout_.segment_length % lane_depth_ != 0 ||
                        layout_.stored_steps() != layout_.steps();
    if (padded) std::fill_n(panel, layout_.stored_steps() * step_bytes_, static_cast<std::byte>(flip_));
    raw_.by_column ? pack_columns(matrix, panel) : pack_rows(matrix, panel);
    if (flip_ == 0) return;
    for (std::byte& weight : std::span(panel, layout_.steps() * step_bytes_)) weight ^= std::byte{0x80};
  }

  void sum_columns(const std::byte* panel, int64_t matrix, int32_t* offsets, int32_t* zero_points) const {
    std::array<int32_t, kWidestPanelBytes> sums{};
    const int64_t count = step_bytes_;
    for (int64_t step = layout_.steps(); step > 0; --step, panel += count) {
      for (int64_t i = 0; i < count; ++i) sums[i] += reinterpret_cast<const int8_t*>(panel)[i];
    }
    for (int64_t c = 0; c < width_; ++c) {
      zero_points[c] = raw_.zero_point(matrix * layout_.columns + column_ + c);
      int64_t sum = -depth() * zero_points[c];
      for (int64_t i = 0; i < lane_depth_; ++i) sum += sums[c * lane_depth_ + i];
      offsets[c] = static_cast<int32_t>(-sum * raw_.input_zero_point);
    }
  }

 private:
  int64_t depth() const { return layout_.segments * layout_.segment_length; }

  void pack_columns(const std::byte* matrix, std::byte* panel) const {
    const std::byte* first = matrix + column_ * depth() * size_;
    if (layout_.segment_length % lane_depth_ == 0) {
      return kernels_.transpose(layout_.stored_lane_bytes(),
                                {first, layout_.steps(), panel, width_, columns_, layout_.steps()});
    }
    for (int64_t c = 0; c < columns_; ++c) {
      for (int64_t segment = 0; segment < layout_.segments; ++segment) {
        std::byte* lane = panel + segment * layout_.segment_steps() * step_bytes_ + c * lane_depth_ * size_;
        for (int64_t left = layout_.segment_length; left > 0; left -= lane_depth_, lane += step_bytes_) {
          for (int64_t i = 0; i < std::min(left, lane_depth_) * size_; ++i) lane[i] = *first++;
        }
      }
    }
  }

  // There is one segment.
  void pack_rows(const std::byte* matrix, std::byte* panel) const {
    for (int64_t k = 0; k < depth(); k += lane_depth_, panel += step_bytes_) {
      const std::byte* row = matrix + (k * layout_.columns + column_) * size_;
      if (lane_depth_ == 1) {
        std::memcpy(panel, row, columns_ * size_);
      } else {
        kernels_.transpose(
            size_, {row, layout_.columns, panel, lane_depth_, std::min(lane_depth_, depth() - k), columns_});
      }
    }
  }

  const RawWeights& raw_;
  const PanelLayout& layout_;
  const LayoutKernels& kernels_;
  int64_t column_, width_, columns_, size_, lane_depth_, step_bytes_;
  uint8_t flip_;
};

Tensor as_halves(const Tensor& weights, const PanelLayout& layout, const InstructionSet& isa) {
  if (layout.weight_scale == 1) return converted(weights, layout.stored, isa);
  Tensor scaled = converted(weights, DType::F32, isa).clone();
  for (float& weight : std::span(scaled.mutable_data<float>(), scaled.size())) weight *= layout.weight_scale;
  return converted(scaled, layout.stored, isa);
}

}  // namespace

int32_t RawWeights::zero_point(int64_t column) const {
  return (zero_points.empty() ? 0 : zero_points[column % zero_points.size()]) + ByteFlip(dtype, true).shift;
}

bool RawWeights::has_zero_points() const {
  for (size_t i = 1; i < zero_points.size(); ++i) {
    if (zero_point(i) != 0) return true;
  }
  return zero_point(0) != 0;
}

std::vector<int32_t> take_zero_points(Compilation& context) {
  if (!context.has(kGemmZeroPoints)) return {};
  const Tensor zero_points = context.take(kGemmZeroPoints);
  return {zero_points.data<int32_t>(), zero_points.data<int32_t>() + zero_points.size()};
}

void pack_panels(const std::byte* weights, const RawWeights& raw, const PanelLayout& layout,
                 const LayoutKernels& kernels, ThreadPool& pool, std::byte* packed) {
  const int64_t panels = ceil_div(layout.columns, layout.panel_width);
  const int64_t raw_bytes = layout.columns * layout.segments * layout.segment_length * size_of(raw.dtype);
  pool.for_each(raw.matrices * panels, [&](int64_t task) {
    const int64_t matrix = task / panels;
    const int64_t column = task % panels * layout.panel_width;
    std::byte* output = packed + matrix * layout.matrix_bytes();
    std::byte* panel = output + column * layout.stored_steps() * layout.stored_lane_bytes();
    const PanelPacker packer(raw, layout, kernels, column);
    packer.pack(weights + matrix * raw_bytes, panel);
    if (!layout.has_levels()) return;
    int32_t* offsets = reinterpret_cast<int32_t*>(output + layout.panels_bytes()) + column;
    packer.sum_columns(panel, matrix, offsets, offsets + layout.padded_columns());
  });
}

float peak_of(const Tensor& weights, const InstructionSet& isa) {
  if (is_8bit(weights.dtype())) return 0;
  const Tensor wide = converted(weights, DType::F32, isa);
  return isa.float_gemm.winograd->peak({wide.data(), 1, 0, wide.size()});
}

const std::byte* shared_panels(Compilation& context, const RawWeights& raw, const PanelLayout& layout) {
  const Key key(context.key_for({kGemmWeights}), "panels", raw.matrices, raw.by_column, raw.zero_points,
                raw.input_zero_point, layout.kernels->lane_depth, layout.stored, layout.columns,
                layout.segments, layout.panel_width);
  return context.store.shared(key, [&](const WeightStore::Allocate& allocate) {
    const Tensor given = context.take(kGemmWeights);
    const Tensor weights = layout.multiplies_halves() ? as_halves(given, layout, context.isa) : given;
    RawWeights stored = raw;
    stored.dtype = weights.dtype();
    pack_panels(weights.data(), stored, layout, context.isa.layout, context.pool,
                allocate(layout.packed_bytes(raw.matrices)));
  });
}

PackedPanels::PackedPanels(const PanelLayout& layout, const std::byte* packed, const InstructionSet& isa)
    : layout_(layout), packed_(packed), steps_(layout.stored_steps()), matrix_bytes_(layout.matrix_bytes()) {
  if (!layout.widens_floats()) return;
  widen_ = isa.conversion(is_8bit(layout.stored) ? DType::I8 : layout.stored, DType::F32);
  if (is_8bit(layout.stored)) subtract_ = isa.function(Function::Sub, DType::F32);
}

std::span<const std::byte> PackedPanels::stored(const PanelRange& range) const {
  const int64_t width = layout_.width_at(range.column);
  const int64_t lane = layout_.stored_lane_bytes();
  return {packed_ + range.matrix * matrix_bytes_ + (range.column * steps_ + range.first_step * width) * lane,
          static_cast<size_t>(range.steps * width * lane)};
}

const std::byte* PackedPanels::lanes(const PanelRange& range, std::byte* scratch) const {
  const std::span<const std::byte> bytes = stored(range);
  if (widen_ != nullptr) {
    widen_(bytes.data(), nullptr, nullptr, scratch, std::ssize(bytes) / layout_.stored_lane_bytes());
    if (subtract_ != nullptr) centre(range, reinterpret_cast<float*>(scratch));
    return scratch;
  }
  if (layout_.kernels->widen == nullptr) return bytes.data();
  layout_.kernels->widen(bytes.data(), bytes.size(), scratch);
  return scratch;
}

void PackedPanels::centre(const PanelRange& range, float* lanes) const {
  const int64_t width = layout_.width_at(range.column);
  const std::span own(zero_points(range.matrix) + range.column, width);
  if (std::ranges::count(own, 0) == width) return;
  std::array<float, 2 * kWidestPanelBytes> repeated;
  const int64_t run = std::ssize(repeated) / width * width, count = range.steps * width;
  for (int64_t i = 0; i < run; i += width) std::ranges::copy(own, &repeated[i]);
  for (int64_t i = 0; i < count; i += run)
    subtract_(lanes + i, repeated.data(), nullptr, lanes + i, std::min(run, count - i));
}

const int32_t* PackedPanels::offsets(int64_t matrix) const {
  return layout_.is_integer() ? zero_points(matrix) - layout_.padded_columns() : nullptr;
}

const int32_t* PackedPanels::zero_points(int64_t matrix) const {
  return reinterpret_cast<const int32_t*>(packed_ + matrix * matrix_bytes_ + layout_.panels_bytes()) +
         layout_.padded_columns();
}

const std::byte* UnpackedPanels::lanes(const PanelRange& range, std::byte* scratch) const {
  const int64_t steps = layout_.steps(), width = layout_.width_at(range.column);
  const int64_t columns = std::min(width, layout_.columns - range.column);
  const float* matrix = weights_ + range.matrix * steps * layout_.columns;
  auto* panel = reinterpret_cast<float*>(scratch);
  if (columns < width) std::fill_n(panel, range.steps * width, 0.0F);
  if (by_column_) {
    kernels_.transpose(sizeof(float), {matrix + range.column * steps + range.first_step, steps, panel, width,
                                       columns, range.steps});
  } else {
    const float* first = matrix + range.first_step * layout_.columns + range.column;
    for (int64_t k = 0; k < range.steps; ++k)
      std::copy_n(first + k * layout_.columns, columns, panel + k * width);
  }
  return scratch;
}

}  // namespace nybble::cpu
