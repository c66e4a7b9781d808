#include "training/cpu/norm_blocking.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kSlabElements = 16 << 10;  // Enough to pay for a slab's coefficients.
constexpr int64_t kPartElements = 32 << 10;
constexpr int64_t kMostSlabChannels = 1024;  // Their coefficients and sums stay in the first-level cache.
constexpr int64_t kShortestRun = 512;        // Of neighbouring elements, for the prefetchers' sake.
constexpr int64_t kLineElements = 32;
constexpr int64_t kFewestPartValues = 64;  // Of each channel.
constexpr int64_t kMostParts = 256;
constexpr int64_t kMostSampleSets = 256;

// The size of each of `count` or fewer nearly equal pieces.
int64_t piece_of(int64_t total, int64_t count, int64_t multiple = 1) {
  return std::min(total, round_up(ceil_div(total, std::max<int64_t>(count, 1)), multiple));
}

}  // namespace

NormBlocking::NormBlocking(const NormProblem& problem) : channels(problem.channels) {
  const bool grouped = problem.kind == NormKind::Group;
  samples = grouped ? problem.batch : 1;
  group = grouped ? channels / problem.groups : 1;
  length = problem.layout == NormLayout::ChannelsFirst ? problem.positions : 1;
  rows = problem.elements() / (samples * channels * length);

  const int64_t depth = rows * length;
  const int64_t wanted = std::max(kSlabElements / depth, ceil_div(kShortestRun, length));
  const int64_t multiple = length == 1 ? std::lcm(group, kLineElements) : group;
  slab_channels = piece_of(channels, channels / std::min(wanted, kMostSlabChannels), multiple);
  slabs_per_sample = ceil_div(channels, slab_channels);

  const int64_t pieces = std::min({slab_elements() / kPartElements, depth / kFewestPartValues, kMostParts});
  part_rows = piece_of(rows, pieces);
  part_length = piece_of(length, std::min(pieces / rows, length / kShortestRun), kLineElements);
  parts_per_row = ceil_div(length, part_length);
  parts = ceil_div(rows, part_rows) * parts_per_row;

  task_samples = piece_of(samples, std::min(samples * slab_elements() / kSlabElements, kMostSampleSets));
  sample_sets = ceil_div(samples, task_samples);
}

bool NormBlocking::shares_slabs(int threads) const {
  const int64_t idle = round_up(tasks(), threads) - tasks();
  return parts > 1 && task_samples == 1 && idle * 8 > tasks();
}

}  // namespace nybble::cpu
