// The constants of a ConvChain's links, as their kernels read them.
#pragma once

#include "backends/cpu/gemm/tiled_gemm.h"

namespace nybble::cpu {

struct PackedLink {
  explicit PackedLink(Compilation& context);

  InputForm form;
  PanelLayout layout;
  PackedPanels panels;
};

struct ExpandLink : PackedLink {
  explicit ExpandLink(Compilation& context);

  LinkFinish finish;
  const std::byte* start;  // A lane for each channel.
};

struct DepthwiseLink {
  explicit DepthwiseLink(Compilation& context);
  explicit DepthwiseLink(FilterKernel pool) : kernel(pool) {}

  FilterKernel kernel;
  LinkFinish finish{};
  const float* weights = nullptr;  // As in PlaneFilter.
  int64_t channel_floats = 0;
};

struct PointwiseLink : PackedLink {
  explicit PointwiseLink(Compilation& context, bool follows_relu = false);

  TiledGemm for_pixels(int64_t pixels, int threads) const;
  // With a matrix of weights for each image, as GatedPanels has.
  TiledGemm for_images(int64_t images, int64_t pixels_each, int threads) const;

  Finisher finisher;
  bool may_skip_zeros;
};

struct GateLinks {
  PointwiseLink squeeze, excite;
  ElementKernel sigmoid;  // If there is one.
};

struct ChainLinks {
  explicit ChainLinks(Compilation& context);

  ConvChain op;
  ExpandLink expand;
  DepthwiseLink depthwise;
  std::optional<PointwiseLink> project;
  std::optional<GateLinks> gate;
};

}  // namespace nybble::cpu
