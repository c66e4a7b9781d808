#include "backends/cpu/conv/chain_gate.h"

#include <algorithm>

namespace nybble::cpu {

GateRun::GateRun(const GateLinks& links, const ConvShape& filtered, int64_t parts, int threads,
                 ScratchLayout& shared)
    : links_(links),
      images_(filtered.images),
      pixels_(filtered.down.output * filtered.across.output),
      channels_(filtered.channels),
      parts_(parts),
      totals_stride_(round_up(channels_ * kLaneBytes, kCacheLine)),
      squeeze_(links.squeeze.for_pixels(images_, threads)),
      excite_(links.excite.for_pixels(images_, threads)),
      totals_at_(shared.add(images_ * parts * totals_stride_)),
      sums_at_(shared.add(images_ * channels_ * sizeof(double))),
      means_at_(shared.add(images_ * channels_ * kLaneBytes)),
      squeezed_at_(shared.add(images_ * links.squeeze.layout.columns * kLaneBytes)),
      gates_at_(shared.add(images_ * channels_ * kLaneBytes)) {}

float* GateRun::totals_of(const Call& call, int64_t part) const {
  return reinterpret_cast<float*>(call.shared_scratch + totals_at_ + part * totals_stride_);
}

// In float64, so that the error does not grow with the image.
void GateRun::average(const Call& call, int64_t image) const {
  double* sums = reinterpret_cast<double*>(call.shared_scratch + sums_at_) + image * channels_;
  std::fill_n(sums, channels_, 0.0);
  for (int64_t part = image * parts_; part < (image + 1) * parts_; ++part)
    std::transform(sums, sums + channels_, totals_of(call, part), sums, std::plus());
  float* means = reinterpret_cast<float*>(call.shared_scratch + means_at_) + image * channels_;
  std::transform(sums, sums + channels_, means, [share = 1.0 / pixels_](double sum) { return sum * share; });
}

const float* GateRun::operator()(const Call& call) const {
  call.pool.for_each(images_, [&](int64_t image) { average(call, image); });
  const auto multiply = [&](const TiledGemm& product, const PointwiseLink& link, int64_t from, int64_t to) {
    const std::array<const std::byte*, kGemmOperandCount> operands = {call.shared_scratch + from};
    product.run(call.with(operands.data(), call.shared_scratch + to), link.panels);
  };
  multiply(squeeze_, links_.squeeze, means_at_, squeezed_at_);
  multiply(excite_, links_.excite, squeezed_at_, gates_at_);
  auto* gates = reinterpret_cast<float*>(call.shared_scratch + gates_at_);
  if (links_.sigmoid != nullptr) links_.sigmoid(gates, nullptr, nullptr, gates, images_ * channels_);
  return gates;
}

std::span<const std::byte> GatedPanels::stored(const PanelRange& range) const {
  return link_.panels.stored({0, range.column, range.first_step, range.steps});
}

const std::byte* GatedPanels::lanes(const PanelRange& range, std::byte* scratch) const {
  const PanelLayout& layout = link_.layout;
  layout.kernels->gate({stored(range).data(), range.steps,
                        layout.width_at(range.column) / layout.kernels->lanes,
                        gates_ + range.matrix * layout.steps() + range.first_step, scratch});
  return scratch;
}

}  // namespace nybble::cpu
