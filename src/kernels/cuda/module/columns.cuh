// Channels last. Each thread keeps to one pack of channels, and walks down the rows of its block's part.
#pragma once

#include "kernels/cuda/module/held.cuh"

namespace nybble::cuda {

// A block's share of the tensor. kSize is 1 where rows do not start on packs.
template <class Pass, class Format, int kSize>
class Tile {
 public:
  NYBBLE_DEVICE explicit Tile(const Pass& pass) : pass_(pass), g_(pass.g), shared_(shared_memory<Shared>()) {
    const unsigned block = block_number(g_.phase);
    part_ = block % g_.parts;
    sample_ = block / g_.parts / g_.tiles;
    first_channel_ = block / g_.parts % g_.tiles * g_.lanes * kSize;
    width_ = min(g_.lanes * kSize, static_cast<int>(g_.row_stride) - first_channel_);
    level_ = threadIdx.x / g_.lanes;
    own_channel_ = threadIdx.x % g_.lanes * kSize;

    const int64_t first_row = int64_t{part_} * g_.part_rows;
    const int rows =
        g_.rows - first_row < g_.part_rows ? static_cast<int>(g_.rows - first_row) : g_.part_rows;
    const bool has_work = level_ < g_.depth && level_ < rows && own_channel_ < width_;
    own_rows_ = has_work ? static_cast<unsigned>(rows - level_ - 1) / g_.depth + 1 : 0;
    start_ = (sample_ * g_.rows + first_row + level_) * g_.row_stride + first_channel_ + own_channel_;
  }

  NYBBLE_DEVICE void load(int round) {
    const int64_t step = g_.depth * g_.row_stride;
    const int done = round * kRoundPacks<Pass>;
    held_.load(pass_, start_ + done * step, step, own_rows_ - done);
  }

  // Each channel's values are fetched by one thread, for all that need them.
  NYBBLE_DEVICE void share_channels() {
#pragma unroll 1
    for (int i = threadIdx.x; i < width_; i += blockDim.x) {
      const int set = set_of(i);
      Channel channel = pass_.channel(set, first_channel_ + i);
      if (g_.phase == Phase::Apply) channel = Pass::complete(channel, set_values<Summary>(pass_)[set]);
      if (g_.phase == Phase::Frozen) channel = Pass::complete(channel, pass_.frozen(set, part_ == 0));
      shared_.channels[i] = channel;
    }
    __syncthreads();
  }

  // Starts with the first round loaded and ends with the last. The block's totals need a barrier.
  NYBBLE_DEVICE void add_up() {
    Channel channels[kSize];
    fetch(channels);
    Partial partials[kSize] = {};
#pragma unroll 1
    for (int round = 0;;) {
      held_.add_to(pass_, channels, partials);
      if (++round == g_.rounds) break;
      load(round);
    }
    // The upper half of the levels hands over to the lower, until one is left.
#pragma unroll 1
    for (int levels = g_.depth;;) {
      const int lower = levels == 1 ? 0 : (levels + 1) / 2;
      if (level_ >= lower && level_ < levels) {
#pragma unroll
        for (int i = 0; i < kSize; ++i) shared_.cells[i][threadIdx.x] = partials[i];
      }
      if (lower == 0) break;
      __syncthreads();
      if (level_ + lower < levels) {
#pragma unroll
        for (int i = 0; i < kSize; ++i)
          partials[i] = merge(partials[i], shared_.cells[i][threadIdx.x + lower * g_.lanes]);
      }
      levels = lower;
    }
  }

  NYBBLE_DEVICE void publish_totals() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < width_; i += blockDim.x) pieces_of(i)[part_] = block_total(i);
  }

  // A team of lanes takes each group. Every block of a cluster comes to the same summaries.
  NYBBLE_DEVICE void conclude_groups() {
    const int member = threadIdx.x & (g_.team - 1);
#pragma unroll 1
    for (int done = 0; done < width_; done += blockDim.x / g_.team * g_.group_channels) {
      const int first = done + threadIdx.x / g_.team * g_.group_channels;
      const int end = min(first + g_.group_channels, width_);
      Partial total = {};
#pragma unroll 1
      for (int i = first + member; i < end; i += g_.team) {
        const Partial of_channel = cluster_total(i);
        total = merge(total, pass_.weigh(of_channel, shared_.channels[i]));
        if constexpr (Pass::kBackward) {
          if (part_ == 0 && pass_.keeps_channel_sums()) *pieces_of(i) = of_channel;
        }
      }
      total = merge_lanes(total, g_.team);
      if (first >= end) continue;
      const Summary summary = pass_.conclude(set_of(first), total, part_ == 0 && member == 0);
#pragma unroll 1
      for (int i = first + member; i < end; i += g_.team)
        shared_.channels[i] = Pass::complete(shared_.channels[i], summary);
    }
  }

  // Starts with the last round loaded, and goes back from there.
  NYBBLE_DEVICE void write() {
    Channel channels[kSize];
    fetch(channels);
#pragma unroll 1
    for (int round = g_.rounds - 1;;) {
      held_.write(pass_, channels);
      if (--round < 0) break;
      load(round);
    }
  }

 private:
  using Partial = typename Pass::Partial;

  struct Shared {
    Channel channels[kMostTileChannels];
    Partial cells[kSize][kMostColumnThreads];
  };

  // Channels are numbered within the tile.
  NYBBLE_DEVICE int set_of(int i) const {
    return sample_ * g_.groups + static_cast<unsigned>(first_channel_ + i) / g_.group_channels;
  }
  NYBBLE_DEVICE Partial* pieces_of(int i) const {
    return channel_partials(pass_) + (sample_ * g_.row_stride + first_channel_ + i) * g_.pieces;
  }
  NYBBLE_DEVICE const Partial& block_total(unsigned i) const { return shared_.cells[i % kSize][i / kSize]; }

  NYBBLE_DEVICE Partial cluster_total(int i) const {
    if (g_.parts == 1) return block_total(i);
    Partial total = {};
#pragma unroll 1
    for (int rank = 0; rank < g_.parts; rank += 2) {  // Two at a time, as each read is slow.
      const Partial& own = block_total(i);
      total = merge(total, merge(read_from_block(own, rank), read_from_block(own, rank + 1)));
    }
    return total;
  }

  NYBBLE_DEVICE void fetch(Channel (&channels)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) channels[i] = shared_.channels[(own_rows_ > 0 ? own_channel_ : 0) + i];
  }

  const Pass& pass_;
  const Geometry& g_;
  Shared& shared_;
  int part_, sample_, first_channel_, width_;  // The block's.
  int level_, own_channel_, own_rows_;         // The thread's.
  int64_t start_;
  Held<Pass, Format, kSize> held_;
};

template <class Pass, class Format, int kSize>
__global__ void __launch_bounds__(kMostColumnThreads, 2)
    columns(const Geometry g, const typename Pass::Call call) {
  const Pass pass{g, call};
  const bool adds_up = g.phase == Phase::Whole || g.phase == Phase::Reduce;
  const bool is_cluster = g.phase == Phase::Whole && g.parts > 1;
  Tile<Pass, Format, kSize> tile(pass);
  tile.load(adds_up ? 0 : g.rounds - 1);
  tile.share_channels();
  if (adds_up) {
    tile.add_up();
    if (is_cluster) {
      cluster_arrive();
      cluster_wait();
    } else {
      __syncthreads();
    }
    if (g.phase == Phase::Reduce) return tile.publish_totals();
    tile.conclude_groups();
    if (is_cluster) cluster_arrive();
    __syncthreads();
  }
  if (pass.output() != nullptr) tile.write();
  if (is_cluster) cluster_wait();  // Others may still be reading this block's totals.
}

}  // namespace nybble::cuda
