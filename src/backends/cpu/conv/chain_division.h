// How the work of a ConvChain is divided. A task is a *band* of the depthwise link's rows, for a *group* of
// the first link's panels. A wide image is first cut into *slabs* of columns, which bounds a thread's
// scratch.
//
// Where the image is large, one group holds all panels, and each band is projected at once. Where it is
// small, the threads split the channels, so that each reads only some weights, and they project afterwards.
#pragma once

#include "backends/cpu/conv/chain_links.h"

namespace nybble::cpu {

struct ChainShape {
  ChainShape(const ChainLinks& links, const Shape& input);

  // The rows or columns that so many outputs read, with the padding.
  int64_t reach(int64_t outputs) const {
    return (outputs - 1) * filtered.down.window.stride + filtered.down.window.size;
  }

  ConvShape expanded, filtered;
  int64_t slab_columns, slabs;  // Of the second link's output.
  int64_t slab_inputs;          // The most columns that a slab expands.
  int64_t panels, panel_planes;
  int64_t vector_bytes, row_bytes;  // Of a plane.
};

struct ChainDivision {
  int64_t band_rows, bands;
  int64_t group_panels, groups;
  bool projects_bands;

  int64_t tasks(const ChainShape& shape) const {
    return shape.filtered.images * shape.slabs * groups * bands;
  }
};

// The one with which the last thread should finish soonest.
ChainDivision divide_chain(const ChainLinks& links, const ChainShape& shape, int threads);

}  // namespace nybble::cpu
