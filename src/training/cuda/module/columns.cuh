// Channels last. Each thread keeps to one pack of channels, and walks down the rows of its block's part.
#pragma once

#include "training/cuda/module/exchange.cuh"
#include "training/cuda/module/held.cuh"

namespace nybble::cuda {

// A block's share of the tensor. kSize is 1 where rows do not start on packs.
template <class Pass, class Format, int kSize>
class Tile {
 public:
  NYBBLE_DEVICE explicit Tile(const Pass& pass) : pass_(pass), g_(pass.g), shared_(shared_memory<Shared>()) {
    const auto [tile, part] = divide(block_number(g_.phase, Pass::kBackward), g_.parts, g_.inverse.parts);
    const auto [sample, of_sample] = divide(tile, g_.tiles, g_.inverse.tiles);
    const auto [level, lane] = divide(threadIdx.x, g_.lanes, g_.inverse.lanes);
    part_ = part;
    sample_ = sample;
    first_channel_ = of_sample * g_.lanes * kSize;
    width_ = min(g_.lanes * kSize, static_cast<int>(g_.row_stride) - first_channel_);
    level_ = level;
    own_channel_ = lane * kSize;

    const int64_t first_row = int64_t{part_} * g_.part_rows;
    const int64_t rows_left = g_.rows > first_row ? g_.rows - first_row : 0;
    const unsigned rows = rows_left < g_.part_rows ? static_cast<unsigned>(rows_left) : g_.part_rows;
    level_rows_ = divide(rows, g_.depth, g_.inverse.depth);
    own_rows_ = level_ < g_.depth && own_channel_ < width_ ? rows_of(level_) : 0;
    start_ = (sample_ * g_.rows + first_row + level_) * g_.row_stride + first_channel_ + own_channel_;
  }

  NYBBLE_DEVICE void load(int round) {
    const int64_t step = g_.depth * g_.row_stride;
    const int done = round * kRoundPacks<Pass>;
    held_.locate(start_ + done * step, step, own_rows_ - done);
    held_.load(pass_);
  }

  NYBBLE_DEVICE void open_exchange() {
    if (is_cluster()) shared_.totals.open(width_ * g_.parts);
  }

  // Each channel's values are fetched by one thread, for all that need them.
  NYBBLE_DEVICE void share_channels() {
#pragma unroll 1
    for (int i = threadIdx.x; i < width_; i += blockDim.x) {
      const int set = set_of(i);
      Channel channel = pass_.channel(set, first_channel_ + i, g_.phase == Phase::Whole && part_ == 0);
      if (g_.phase == Phase::Apply) channel = Pass::complete(channel, set_values<Summary>(pass_)[set]);
      if (g_.phase == Phase::Frozen) channel = Pass::complete(channel, pass_.frozen(set, part_ == 0));
      shared_.channels[i] = channel;
    }
    __syncthreads();
  }

  // Starts with the first round loaded and ends with the last.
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
#pragma unroll
    for (int i = 0; i < kSize; ++i) shared_.cells[i][threadIdx.x] = cell_of(partials[i]);
    __syncthreads();
  }

  // A team of lanes takes each channel.
  NYBBLE_DEVICE void merge_levels() {
    bool publishes = g_.phase == Phase::Reduce;
    if constexpr (Pass::kBackward) publishes |= pass_.keeps_channel_sums();
    if (is_cluster()) shared_.totals.await_others();
    for_each_team(width_, g_.level_team, [&](unsigned i, bool exists) {
      const Partial total = merge_entries(exists ? g_.depth : 0, g_.level_team, [&](int level) {
        return partial_of(shared_.cells[i % kSize][level * g_.lanes + i / kSize], level);
      });
      if (!exists) return;
      const int member = team_member(g_.level_team);
      if (publishes && member == 0) pieces_of(i)[part_] = total;
      if (g_.phase == Phase::Reduce) return;
      const Partial share = pass_.weigh(total, shared_.channels[i]);
      if (!is_cluster() && member == 0) shared_.totals.keep(i, share);
#pragma unroll 1
      for (int rank = member; is_cluster() && rank < g_.parts; rank += g_.level_team)
        shared_.totals.send(rank, i * g_.parts + part_, share);
    });
  }

  // A team of lanes takes each set. Every block of a cluster comes to the same summaries.
  NYBBLE_DEVICE void conclude_sets() {
    __syncthreads();
    if (is_cluster()) shared_.totals.await_all_slots();
    const int member = team_member(g_.team);
    const int entries = g_.group_channels * g_.parts;
    for_each_team(group_of(width_), g_.team, [&](int set, bool exists) {
      const Partial total = merge_entries(exists ? entries : 0, g_.team,
                                          [&](int i) { return shared_.totals[set * entries + i]; });
      if (!exists || member >= g_.group_channels) return;
      const int first = set * g_.group_channels;
      const Summary summary =
          pass_.conclude(set_of(first), total, shared_.channels[first + member], part_ == 0 && member == 0);
#pragma unroll 1
      for (int i = first + member; i < first + g_.group_channels; i += g_.team)
        shared_.channels[i] = Pass::complete(shared_.channels[i], summary);
    });
    __syncthreads();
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
    Summary cells[kSize][kMostColumnThreads + 1];      // Each thread's results. Odd, against bank conflicts.
    ClusterExchange<Partial, kMostTileTotals> totals;  // Of each channel, from each block.
  };

  // Shared memory has no room for the counts, which follow from the level.
  static NYBBLE_DEVICE Summary cell_of(Moments moments) { return {moments.mean, moments.squares}; }
  static NYBBLE_DEVICE Summary cell_of(Sums sums) { return {sums.plain, sums.centred}; }
  NYBBLE_DEVICE Partial partial_of(Summary cell, int level) const {
    if constexpr (Pass::kBackward) {
      return {cell.first, cell.second};
    } else {
      return {static_cast<float>(rows_of(level)), cell.first, cell.second};
    }
  }

  // All threads call `visit(item, exists)` equally often, as it may shuffle.
  template <class Visit>
  static NYBBLE_DEVICE void for_each_team(int items, int team, Visit visit) {
#pragma unroll 1
    for (int done = 0; done < items; done += whole_teams(blockDim.x, team)) {
      const int item = done + whole_teams(threadIdx.x, team);
      visit(item, item < items);
    }
  }

  NYBBLE_DEVICE int rows_of(int level) const {
    return level_rows_.quotient + (static_cast<unsigned>(level) < level_rows_.remainder);
  }
  NYBBLE_DEVICE bool is_cluster() const { return g_.phase == Phase::Whole && g_.parts > 1; }
  NYBBLE_DEVICE int group_of(int channel) const {
    return divide(channel, g_.group_channels, g_.inverse.group_channels).quotient;
  }

  // Channels are numbered within the tile.
  NYBBLE_DEVICE int set_of(int i) const { return sample_ * g_.groups + group_of(first_channel_ + i); }
  NYBBLE_DEVICE Partial* pieces_of(int i) const {
    return channel_partials(pass_) + (sample_ * g_.row_stride + first_channel_ + i) * g_.pieces;
  }

  NYBBLE_DEVICE void fetch(Channel (&channels)[kSize]) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) channels[i] = shared_.channels[(own_rows_ > 0 ? own_channel_ : 0) + i];
  }

  const Pass& pass_;
  const Geometry& g_;
  Shared& shared_;
  int part_, sample_, first_channel_, width_;  // The block's.
  Division level_rows_;
  int level_, own_channel_, own_rows_;  // The thread's.
  int64_t start_;
  Held<Pass, Format, kSize> held_;
};

template <class Pass, class Format, int kSize>
__global__ void __launch_bounds__(kMostColumnThreads, 1)
    columns(const Geometry g, const typename Pass::Call call) {
  const Pass pass{g, call};
  const bool adds_up = g.phase == Phase::Whole || g.phase == Phase::Reduce;
  Tile<Pass, Format, kSize> tile(pass);
  tile.load(adds_up ? 0 : g.rounds - 1);
  let_next_launch_start();
  if (g.phase == Phase::Apply) await_last_launch();
  tile.open_exchange();
  tile.share_channels();
  if (adds_up) {
    tile.add_up();
    tile.merge_levels();
    if (g.phase == Phase::Reduce) return;
    tile.conclude_sets();
  }
  if (pass.output() != nullptr) tile.write();
}

}  // namespace nybble::cuda
