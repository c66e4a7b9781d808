#include "backends/cpu/conv/chain_division.h"

#include <algorithm>

namespace nybble::cpu {
namespace {

constexpr int64_t kMostBandPixels = 200;  // That a band expands, so that they stay in the first-level cache.
constexpr int64_t kMostSlabInputs = 256;
constexpr int64_t kMostRingBytes = 4 << 20;  // Even a shared cache is faster than memory.

// The unit is one step of a panel for one pixel.
double duration_of(const ChainDivision& division, const ChainLinks& links, const ChainShape& shape,
                   int threads) {
  // What weights cost, as a number of pixels: on each use, and when they first come into a core's cache.
  constexpr double kUse = 4, kFetch = 16;
  constexpr double kFinishingSteps = 6;
  constexpr double kSpread = 1.15;  // For a wide tensor that leaves the core's cache.
  const WindowAxis& down = shape.filtered.down.window;
  const double depth = links.expand.layout.steps(),
               columns = links.project ? links.project->layout.columns : 0;
  const double expanded_row = shape.slab_inputs * (depth + kFinishingSteps);
  const double width = shape.slab_columns;
  const double row = down.stride * expanded_row + width * (down.size * down.size + kFinishingSteps);

  double band = division.band_rows * row + kUse * depth;
  double start = kFetch * depth + (division.bands > 1 ? (down.size - down.stride) * expanded_row : 0);
  double afterwards = 0;
  if (division.projects_bands) {
    band += (division.band_rows * width + kUse) * columns;
    start += kFetch * columns;
  } else {
    afterwards = shape.panels * (shape.filtered.pixels() * kSpread + kFetch) * columns / threads;
    if (division.groups > 1 && division.bands > 1) band *= kSpread;
  }
  const double waiting = threads > 1 ? 0.3 : 0;  // Threads never run at quite the same speed.
  const double tasks = ceil_div(division.tasks(shape), threads);
  return division.group_panels * ((tasks + waiting) * band + std::max(tasks / division.bands, 1.0) * start) +
         afterwards;
}

}  // namespace

ChainShape::ChainShape(const ChainLinks& links, const Shape& input)
    : expanded(ConvShape::of(links.op.links[ConvChain::kExpand], input, links.expand.layout.columns)),
      filtered(
          ConvShape::of(links.op.links[ConvChain::kDepthwise],
                        {input[0], expanded.down.output, expanded.across.output, expanded.output_channels},
                        expanded.output_channels)),
      slab_columns(even_part(filtered.across.output, kMostSlabInputs / filtered.across.window.stride)),
      slabs(ceil_div(filtered.across.output, slab_columns)),
      slab_inputs(std::min(reach(slab_columns), filtered.across.input)),
      panels(ceil_div(expanded.output_channels, links.expand.layout.panel_width)),
      panel_planes(links.expand.layout.width_at(0) / links.expand.layout.kernels->lanes),
      vector_bytes(links.expand.layout.kernels->lanes * kLaneBytes),
      row_bytes(vector_bytes * reach(slab_columns)) {}

ChainDivision divide_chain(const ChainLinks& links, const ChainShape& shape, int threads) {
  const int64_t rows = shape.filtered.down.output;
  // A band's pixels must follow each other in the output.
  const int64_t most_rows =
      shape.slabs > 1 ? 1 : kMostBandPixels / (shape.filtered.down.window.stride * shape.slab_inputs);
  std::vector<ChainDivision> choices;
  for (int64_t limit = std::clamp<int64_t>(most_rows, 1, rows); limit > 0; --limit) {
    const int64_t band_rows = limit = even_part(rows, limit);
    const int64_t ring_bytes = (shape.reach(band_rows) + 1) * shape.row_bytes * shape.panel_planes;
    for (const int64_t most_panels : {kMostRingBytes / ring_bytes, int64_t{1}}) {
      const int64_t panels = even_part(shape.panels, most_panels), groups = ceil_div(shape.panels, panels);
      choices.push_back({band_rows, ceil_div(rows, band_rows), panels, groups,
                         links.project && !links.gate && groups == 1});
    }
  }
  return std::ranges::min(choices, {}, [&](const ChainDivision& division) {
    return duration_of(division, links, shape, threads);
  });
}

}  // namespace nybble::cpu
