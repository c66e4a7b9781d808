// Squeeze-and-excite within a ConvChain. Each band leaves the totals of its channels as it is filtered, and
// the gates scale the projection's weights as they are read, so that neither takes a pass over the image.
#pragma once

#include "backends/cpu/conv/chain_links.h"

namespace nybble::cpu {

class GateRun {
 public:
  // Each image is filtered in so many `parts`. Its memory is added to `shared`.
  GateRun(const GateLinks& links, const ConvShape& filtered, int64_t parts, int threads,
          ScratchLayout& shared);

  int64_t scratch_bytes() const { return std::max(squeeze_.scratch_bytes(), excite_.scratch_bytes()); }
  // Parts are counted across all images.
  float* totals_of(const Call& call, int64_t part) const;
  // Once all totals are in. Returns a gate for each channel of each image.
  const float* operator()(const Call& call) const;

 private:
  void average(const Call& call, int64_t image) const;

  GateLinks links_;
  int64_t images_, pixels_, channels_, parts_;
  int64_t totals_stride_;
  TiledGemm squeeze_, excite_;
  int64_t totals_at_, sums_at_, means_at_, squeezed_at_, gates_at_;
};

// Matrix i holds the weights as gated for image i.
class GatedPanels : public PanelSource {
 public:
  GatedPanels(const PointwiseLink& link, const float* gates) : link_(link), gates_(gates) {}

  std::span<const std::byte> stored(const PanelRange& range) const override;
  const std::byte* lanes(const PanelRange& range, std::byte* scratch) const override;

 private:
  const PointwiseLink& link_;
  const float* gates_;
};

}  // namespace nybble::cpu
