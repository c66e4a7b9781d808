// Channels first. Each thread works within one row at a time, and so with one channel's parameters.
#pragma once

#include "training/cuda/module/held.cuh"

namespace nybble::cuda {

// One lane of one row. It has every `lanes`th of the row's aligned packs, and with kRagged likewise of the
// loose elements before and after them.
template <class Pass, class Format, int kPacks, bool kRagged>
class Slot {
 public:
  using Partial = typename Pass::Partial;
  using Packs = Held<Pass, Format, kPackSize<Format>, kPacks>;

  Packs packs;
  Channel channel;

  NYBBLE_DEVICE void locate(const Pass& pass, int set, unsigned number) {
    const Geometry& g = pass.g;
    const auto [row, lane] = divide(number, g.lanes, g.inverse.lanes);
    row_ = row;
    lane_ = lane;
    start_ = static_cast<int64_t>(set) * g.group_channels * pass.call.problem.positions + row * g.row_stride;
    const Cut cut = cut_row(pass);
    const int count = exists(g) && lane < cut.packs
                          ? divide(cut.packs - lane - 1, g.lanes, g.inverse.lanes).quotient + 1
                          : 0;
    packs.locate(start_ + cut.head + int64_t{lane} * kSize, int64_t{g.lanes} * kSize, count);
  }

  NYBBLE_DEVICE void load(const Pass& pass, int set, unsigned number, bool writes) {
    const Geometry& g = pass.g;
    locate(pass, set, number);
    packs.load(pass);
    if constexpr (kRagged) {
      const Cut cut = cut_row(pass);
      first_loose_.locate(loose_index(cut, lane_), 0, lane_ < loose_count(pass, cut));
      first_loose_.load(pass);
    }
    const int group = divide(set, g.groups, g.inverse.groups).remainder;
    channel =
        pass.channel(set, group * g.group_channels + (exists(g) && g.group_channels > 1 ? row_ : 0), writes);
  }

  // Its share of the set's total. The whole warp must call it.
  NYBBLE_DEVICE Partial add_up(const Pass& pass, int set, unsigned number) const {
    const Geometry& g = pass.g;
    const Channel channels[1] = {channel};
    Partial own[1] = {};
    packs.add_to(pass, channels, own);
    for_each_loose(pass, [&](const Single& single) { single.add_to(pass, channels, own); });
    if constexpr (Pass::kBackward) {
      if (pass.keeps_channel_sums()) {
        const Sums piece = merge_lanes(own[0], g.team);
        const int64_t first = static_cast<int64_t>(set) * g.group_channels * g.pieces;
        if (exists(g) && team_member(g.team) == 0)
          channel_partials(pass)[first + whole_teams(number, g.team)] = piece;
      }
    }
    return pass.weigh(own[0], channel);
  }

  NYBBLE_DEVICE void write(const Pass& pass, Summary summary) const {
    const Channel channels[1] = {Pass::complete(channel, summary)};
    packs.write(pass, channels);
    for_each_loose(pass, [&](const Single& single) { single.write(pass, channels); });
  }

 private:
  static constexpr int kSize = kPackSize<Format>;
  using Single = Held<Pass, Format, 1, 1>;

  struct Cut {
    unsigned head;  // The elements before the first pack.
    unsigned packs;
  };

  NYBBLE_DEVICE bool exists(const Geometry& g) const { return row_ < g.rows; }

  NYBBLE_DEVICE Cut cut_row(const Pass& pass) const {
    const uint64_t length = pass.call.problem.positions;
    const uint64_t from_zero =
        reinterpret_cast<uintptr_t>(pass.call.x) / sizeof(typename Format::Bits) + start_;
    const unsigned head = kRagged ? -from_zero % kSize : 0;
    const bool has_packs = !kRagged || (pass.g.packed && head < length);
    return {head, has_packs ? static_cast<unsigned>((length - head) / kSize) : 0};
  }

  NYBBLE_DEVICE int64_t loose_count(const Pass& pass, Cut cut) const {
    return exists(pass.g) ? pass.call.problem.positions - int64_t{cut.packs} * kSize : 0;
  }
  NYBBLE_DEVICE int64_t loose_index(Cut cut, int64_t i) const {
    return start_ + (i < cut.head ? i : i + int64_t{cut.packs} * kSize);
  }

  template <class Visit>
  NYBBLE_DEVICE void for_each_loose(const Pass& pass, [[maybe_unused]] Visit visit) const {
    if constexpr (kRagged) {
      const Cut cut = cut_row(pass);
      Single single = first_loose_;
#pragma unroll 1
      for (int64_t i = lane_; i < loose_count(pass, cut); i += pass.g.lanes) {
        single.locate(loose_index(cut, i), 0, 1);
        if (i != lane_) single.load(pass);
        visit(single);
      }
    }
  }

  Single first_loose_;  // Seldom is there a second.
  int64_t start_;
  unsigned row_, lane_;
};

}  // namespace nybble::cuda
