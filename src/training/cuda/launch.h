// One launch of a norm kernel: what the planner decides and the kernels read.
//
// A set is the elements that share a mean: a sample's group, or a channel of the whole batch. A pack is
// 16 bytes of them. In each round a thread loads kHeldPacks packs, and it keeps those of its last round in
// registers while the statistics are merged. So a set that takes one round is read once.
#pragma once

#include <cstdint>

namespace nybble::cuda {

constexpr int kWarpSize = 32;
constexpr int kPackBytes = 16;
constexpr int kHeldPacks = 8;       // Of x. Where registers are short, the backward pass shares them with dy.
constexpr int kLargestCluster = 8;  // The most that every device with clusters allows.
constexpr int kGridThreads = 256;
constexpr int kGridBlocks = 4;  // On each multiprocessor.
constexpr int kMostColumnThreads = 512;
constexpr int kMostTileChannels = 256;
constexpr int kMostTileTotals = 768;  // A tile's channels times the blocks of its cluster.
constexpr int kShortThreads = 128;
constexpr int kMostFinishThreads = 256;

// As many as have room in a multiprocessor's registers, in one block or in several.
constexpr int most_plane_threads(bool backward, bool ragged) { return backward ? 512 : ragged ? 896 : 1024; }

enum class Kernel {
  Planes,              // Channels first. The blocks of a set share its rows, each one channel of one sample.
  Columns,             // Channels last. The blocks of a tile of channels share its rows, each one position.
  Short,               // Channels last, and a few rows. Some lanes of a warp hold a whole channel.
  Conclude,            // Merges the channels' partial results into a summary of each set.
  ParameterGradients,  // Adds up the channels' partial results over the samples.
};

enum class Phase {
  Whole,   // One block or cluster finds its sets' statistics and applies them.
  Grid,    // The same, by blocks that all run at once and meet in the workspace. They take sets in turn.
  Reduce,  // Each block leaves its partial results in the workspace,
  Apply,   // and a later launch applies what they come to.
  Frozen,  // There is nothing to add up.
};

// The partial results of the forward and backward passes, and what either comes to for a set.
struct Moments {
  float count, mean, squares;  // The squares are about that mean.
};
struct Sums {
  float plain, centred;  // Of the gradient, and of its product with x - mean.
};
struct Summary {
  float first, second;
};

struct Geometry {
  Phase phase = Phase::Whole;
  int samples = 1;  // That have sets of their own: 1 for a BatchNorm.
  int groups = 1;   // The sets of each.
  int group_channels = 1;
  float set_size = 0;

  int64_t rows = 0;  // Of a set.
  int64_t row_stride = 0;
  int lanes = 1;  // The threads side by side in a row.
  int parts = 1;  // The blocks that share a set. In Phase::Whole they are a cluster.
  int rounds = 1;
  int team = 1;         // The lanes of a warp that merge their results: a power of two.
  bool packed = false;  // Whether the addresses allow packs.
  bool ragged = false;  // Planes only: whether rows have elements outside their packs.

  // Columns only.
  int tiles = 1;
  int depth = 1;  // The rows that a block reads side by side.
  int part_rows = 0;
  int level_team = 1;  // The lanes that merge a channel's results over the depth: a power of two.

  // The workspace starts with partial results, [samples, channels, pieces]. At `set_offset` follow either
  // those of the planes' blocks, [sets, parts], or the columns' summaries, [sets].
  int pieces = 0;
  int64_t set_offset = 0;

  // UINT32_MAX over the fields of these names. A division would take a hundred cycles.
  struct {
    uint32_t groups, group_channels, lanes, parts, tiles, depth;
  } inverse = {};
};

// What a device runs at the same time.
struct Residency {
  int clusters[kLargestCluster + 1] = {};  // Of each size from 2, if a block takes a whole multiprocessor.
  int grid_blocks = 0;                     // On each multiprocessor; 0 without cooperative launches.
};

struct KernelLaunch {
  Kernel kernel = Kernel::Planes;
  int blocks = 0;
  int threads = 0;
  Geometry geometry;
  bool starts_early = false;  // While the launch before it runs. The kernel waits before it reads.

  int cluster() const {
    const bool has_parts = kernel == Kernel::Planes || kernel == Kernel::Columns;
    return has_parts && geometry.phase == Phase::Whole ? geometry.parts : 1;
  }
};

}  // namespace nybble::cuda
