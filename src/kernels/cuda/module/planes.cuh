// Channels first. Each thread works within one row at a time, and so with one channel's parameters.
#pragma once

#include "kernels/cuda/module/held.cuh"

namespace nybble::cuda {

// One lane of one row. It has every `lanes`th of the row's aligned packs, and likewise of the loose
// elements before and after them.
template <class Pass, class Format>
class Slot {
 public:
  using Partial = typename Pass::Partial;

  NYBBLE_DEVICE void load(const Pass& pass, int set, unsigned number) {
    const Geometry& g = pass.g;
    const unsigned row = number / g.lanes;
    lane_ = number % g.lanes;
    exists_ = row < g.rows;
    start_ = static_cast<int64_t>(set) * g.group_channels * pass.call.problem.positions + row * g.row_stride;
    const Cut cut = cut_row(pass);
    const int count = exists_ && lane_ < cut.packs ? (cut.packs - lane_ - 1) / g.lanes + 1 : 0;
    packs_.load(pass, start_ + cut.head + int64_t{lane_} * kSize, int64_t{g.lanes} * kSize, count);
    const int within_group = exists_ && g.group_channels > 1 ? row : 0;
    channel_ = pass.channel(set, static_cast<unsigned>(set) % g.groups * g.group_channels + within_group);
  }

  NYBBLE_DEVICE const Channel& channel() const { return channel_; }
  NYBBLE_DEVICE bool exists() const { return exists_; }

  NYBBLE_DEVICE Partial add_up(const Pass& pass) const {
    const Channel channels[1] = {channel_};
    Partial loose[1] = {}, packed[1] = {};
    for_each_loose(pass, [&](const Single& single) { single.add_to(pass, channels, loose); });
    packs_.add_to(pass, channels, packed);
    return merge(packed[0], loose[0]);
  }

  NYBBLE_DEVICE void write(const Pass& pass, Summary summary) const {
    const Channel channels[1] = {Pass::complete(channel_, summary)};
    packs_.write(pass, channels);
    for_each_loose(pass, [&](const Single& single) { single.write(pass, channels); });
  }

 private:
  static constexpr int kSize = kPackSize<Format>;
  using Single = Held<Pass, Format, 1, 1>;

  struct Cut {
    unsigned head;  // The elements before the first pack.
    unsigned packs;
  };

  NYBBLE_DEVICE Cut cut_row(const Pass& pass) const {
    const uint64_t length = pass.call.problem.positions;
    const uint64_t from_zero =
        reinterpret_cast<uintptr_t>(pass.call.x) / sizeof(typename Format::Bits) + start_;
    const unsigned head = -from_zero % kSize;
    return {head, pass.g.packed && head < length ? static_cast<unsigned>((length - head) / kSize) : 0};
  }

  template <class Visit>
  NYBBLE_DEVICE void for_each_loose(const Pass& pass, Visit visit) const {
    const Cut cut = cut_row(pass);
    const int64_t in_packs = int64_t{cut.packs} * kSize;
    const int64_t count = exists_ ? pass.call.problem.positions - in_packs : 0;
#pragma unroll 1
    for (int64_t i = lane_; i < count; i += pass.g.lanes) {
      Single single;
      single.load(pass, start_ + (i < cut.head ? i : i + in_packs), 0, 1);
      visit(single);
    }
  }

  Held<Pass, Format, kSize> packs_;
  Channel channel_;
  int64_t start_;
  unsigned lane_;
  bool exists_;
};

template <class Pass, class Format>
__global__ void __launch_bounds__(kMostPlaneThreads, 1)
    planes(const Geometry g, const typename Pass::Call call) {
  using Partial = typename Pass::Partial;
  const Pass pass{g, call};
  const unsigned block = block_number(g.phase);
  const int set = block / g.parts;
  const unsigned part = block % g.parts;
  const bool adds_up = g.phase == Phase::Whole || g.phase == Phase::Reduce;
  const bool is_cluster = g.phase == Phase::Whole && g.parts > 1;
  const bool leads = part == 0 && threadIdx.x == 0;
  if (!adds_up && part != 0 && pass.output() == nullptr) return;
  auto number_in = [&](int round) { return (part * g.rounds + round) * blockDim.x + threadIdx.x; };

  Slot<Pass, Format> slot;
  Partial total = {};
#pragma unroll 1
  for (int round = adds_up ? 0 : g.rounds - 1;; ++round) {
    slot.load(pass, set, number_in(round));
    if (!adds_up) break;
    const Partial own = slot.add_up(pass);
    total = merge(total, pass.weigh(own, slot.channel()));
    if constexpr (Pass::kBackward) {
      if (pass.keeps_channel_sums()) {
        const Sums piece = merge_lanes(own, g.team);
        const int64_t first = static_cast<int64_t>(set) * g.group_channels * g.pieces;
        if (slot.exists() && (threadIdx.x & (g.team - 1)) == 0)
          channel_partials(pass)[first + number_in(round) / g.team] = piece;
      }
    }
    if (round == g.rounds - 1) break;
  }

  if (g.phase == Phase::Apply) {
    const Partial* of_parts = set_values<Partial>(pass) + (block - part);
#pragma unroll 1
    for (int i = threadIdx.x; i < g.parts; i += blockDim.x) total = merge(total, of_parts[i]);
  }
  if (g.phase != Phase::Frozen) total = merge_block(total);
  if (g.phase == Phase::Reduce) {
    if (threadIdx.x == 0) set_values<Partial>(pass)[block] = total;
    return;
  }
  if (is_cluster) total = merge_cluster(total, g.parts);
  const Summary summary =
      g.phase == Phase::Frozen ? pass.frozen(set, leads) : pass.conclude(set, total, leads);

#pragma unroll 1
  for (int round = g.rounds - 1; pass.output() != nullptr;) {
    slot.write(pass, summary);
    if (--round < 0) break;
    slot.load(pass, set, number_in(round));
  }
  if (is_cluster) cluster_wait();
}

}  // namespace nybble::cuda
