// How a norm is cut up. Only the shape decides, so that sums are added in one order on any threads.
#pragma once

#include <cstdint>

#include "training/norm.h"

namespace nybble::cpu {

// Both kinds and both layouts are seen as [samples, rows, channels, length], where a statistic spans
// all rows, the whole length, and `group` neighbouring channels of one sample.
//
// A slab is one sample's range of whole groups: it can be normalised by itself while it is in cache.
// A part is a slab's range of rows and length: threads share a slab by parts when slabs are few.
// A task is the same range of channels in a few samples, whose parameter gradients it adds up.
struct NormBlocking {
  explicit NormBlocking(const NormProblem& problem);  // Which has elements.

  int64_t samples, rows, channels, length, group;
  int64_t slab_channels, slabs_per_sample;
  int64_t part_rows, part_length, parts_per_row, parts;
  int64_t task_samples, sample_sets;

  int64_t tasks() const { return sample_sets * slabs_per_sample; }
  int64_t slab_elements() const { return rows * slab_channels * length; }
  bool shares_slabs(int threads) const;
};

}  // namespace nybble::cpu
