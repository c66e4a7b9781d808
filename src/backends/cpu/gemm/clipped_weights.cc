#include "backends/cpu/gemm/clipped_weights.h"

#include <algorithm>

namespace nybble::cpu {

bool ClippedWeights::suit(const InstructionSet& isa, const RawWeights& raw, const PanelLayout& widened) {
  const int64_t depth = widened.segments * widened.segment_length;
  return isa.clipped_gemm != nullptr && widened.is_integer() && !raw.has_zero_points() &&
         widened.segment_length % kLaneBytes == 0 && depth > 0 && depth <= UINT16_MAX;
}

ClippedWeights::ClippedWeights(Compilation& context, const RawWeights& raw, const PanelLayout& widened)
    : kernels_(context.isa.clipped_gemm),
      layout_{&kernels_->byte_lanes, widened.columns, widened.segments, widened.segment_length},
      panels_(layout_,
              shared_panels(context, {raw.dtype, raw.matrices, raw.by_column, raw.zero_points, 1}, layout_),
              context.isa),
      offsets_(context.store.allocate<int32_t>(raw.matrices * layout_.padded_columns())) {
  const int32_t zero_point = raw.input_zero_point;
  const int64_t columns = layout_.padded_columns();
  for (int64_t matrix = 0; matrix < raw.matrices; ++matrix) {
    std::transform(unit_offsets(matrix), unit_offsets(matrix) + columns, offsets_ + matrix * columns,
                   [&](int32_t offset) { return offset * zero_point; });
    for (int64_t column = 0; column < columns; column += layout_.panel_width) {
      joined_span_ =
          std::min(joined_span_, kernels_->joined_span(panels_from(matrix, column), layout_.steps(),
                                                       layout_.width_at(column) / layout_.kernels->lanes));
    }
  }
}

std::span<const std::byte> ClippedWeights::stored(const PanelRange& range) const {
  return panels_.stored({range.matrix, range.column, range.first_step / 2, range.steps / 2});
}

const std::byte* ClippedWeights::lanes(const PanelRange& range, std::byte* scratch) const {
  kernels_->widen(stored(range).data(), range.steps / 2,
                  layout_.width_at(range.column) / layout_.kernels->lanes, scratch);
  return scratch;
}

const std::byte* ClippedWeights::panels_from(int64_t matrix, int64_t column) const {
  return panels_.stored({matrix, column, 0, 0}).data();
}

}  // namespace nybble::cpu
