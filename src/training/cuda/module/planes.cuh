// Channels first, with a block for each part of a set.
#pragma once

#include "training/cuda/module/exchange.cuh"
#include "training/cuda/module/slot.cuh"

namespace nybble::cuda {

template <class Pass, class Format, bool kRagged>
__global__ void __launch_bounds__(most_plane_threads(Pass::kBackward, kRagged), 1)
    planes(const Geometry g, const typename Pass::Call call) {
  using Partial = typename Pass::Partial;
  const Pass pass{g, call};
  const unsigned block = block_number(g.phase, Pass::kBackward);
  const auto [set, part] = divide(block, g.parts, g.inverse.parts);
  const bool adds_up = g.phase == Phase::Whole || g.phase == Phase::Reduce;
  const bool is_cluster = g.phase == Phase::Whole && g.parts > 1;
  const bool leads = part == 0 && threadIdx.x == 0 && g.phase != Phase::Reduce;
  let_next_launch_start();
  if (!adds_up && part != 0 && pass.output() == nullptr) return;
  const unsigned first_number = part * g.rounds * blockDim.x + threadIdx.x;
  auto& cluster_exchange = shared_memory<ClusterExchange<Partial, kLargestCluster>>();
  if (is_cluster) cluster_exchange.open(g.parts);

  Slot<Pass, Format, kHeldPacks, kRagged> slot;
  Partial total = {};
#pragma unroll 1
  for (int round = adds_up ? 0 : g.rounds - 1;; ++round) {
    slot.load(pass, set, first_number + round * blockDim.x, leads);
    if (!adds_up) break;
    total = merge(total, slot.add_up(pass, set, first_number + round * blockDim.x));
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
  if (is_cluster) {
    cluster_exchange.await_others();
    if (static_cast<int>(threadIdx.x) < g.parts) cluster_exchange.send(threadIdx.x, part, total);
    cluster_exchange.await_all_slots();
    total = merge_lanes(cluster_exchange[team_member(g.parts)], g.parts);
  }
  const Summary summary =
      g.phase == Phase::Frozen ? pass.frozen(set, leads) : pass.conclude(set, total, slot.channel, leads);

#pragma unroll 1
  for (int round = g.rounds - 1; pass.output() != nullptr;) {
    slot.write(pass, summary);
    if (--round < 0) break;
    slot.load(pass, set, first_number + round * blockDim.x, false);
  }
}

}  // namespace nybble::cuda
