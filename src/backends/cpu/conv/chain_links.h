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

struct ProjectLink : PackedLink {
  explicit ProjectLink(Compilation& context) : PackedLink(context), finisher(context) {}

  TiledGemm for_pixels(int64_t pixels, int threads) const;

  Finisher finisher;
};

struct ChainLinks {
  explicit ChainLinks(Compilation& context);

  ConvChain op;
  ExpandLink expand;
  DepthwiseLink depthwise;
  std::optional<ProjectLink> project;
};

}  // namespace nybble::cpu
